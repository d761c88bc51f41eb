"""Everything that touches ComfyUI's internals. What needs `comfy.*` is imported only when a node runs."""
