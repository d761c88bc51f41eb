"""What can be got ready while ComfyUI starts, so that the first job need not wait for it."""

from . import current_prompt


def start() -> None:
    if current_prompt.server():
        import comfy.model_management

        from ...sana_core.models.rehearsal import start_triton

        start_triton(comfy.model_management.get_torch_device())
