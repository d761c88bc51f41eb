"""What makes the shipped templates and the miniature. None of it is needed to run the pack."""
