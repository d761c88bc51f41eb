"""Encoding and decoding with any autoencoder: tiling, and previews."""
