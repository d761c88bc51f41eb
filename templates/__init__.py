"""The one source of workflows/: `python -m templates` writes each template, its API form and its thumbnail."""
