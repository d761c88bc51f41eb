"""What a user is told about values that cannot work. Settings are explained, not overruled."""
