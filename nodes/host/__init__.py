"""Everything that touches ComfyUI's internals. The nodes import these modules only when they run."""
