"""Answers to what would otherwise go wrong without a word. Settings are explained, not overruled."""
