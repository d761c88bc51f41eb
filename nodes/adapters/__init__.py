"""Our networks as ComfyUI's MODEL, CLIP, VAE and CONTROL_NET. These modules are imported only when a node runs."""
