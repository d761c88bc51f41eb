"""Training for the miniature, the install check in `sana_core/mini`. Nothing here imports `sana_core`."""
