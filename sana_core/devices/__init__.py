"""What a device offers: memory, precisions and fast paths."""
