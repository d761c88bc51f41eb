"""A file of prompts, drawn into a folder. A run that was stopped goes on where it was."""
