"""The one source of workflows/: `python -m tools.templates` writes each template, its API form and its thumbnail."""
