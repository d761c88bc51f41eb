"""ComfyUI's folders: the loaders' lists, downloads into them, and saved pictures."""
