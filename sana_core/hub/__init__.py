"""The models that have names, and fetching them."""
