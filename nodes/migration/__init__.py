"""Opening the Sana workflows that were made with ComfyUI_ExtraModels."""
