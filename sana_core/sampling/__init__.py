"""From conditioning and a latent to a latent."""
