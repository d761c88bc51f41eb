"""One loader for each component. What a file holds is read from the file."""

from typing import Any

from comfy_api.latest import io

from ..sana_core.limits import MAX_LORA_STRENGTH, NATIVE_SIDES
from ..sana_core.runtime.devices import DTYPES
from ..sana_core.weights.components import Component
from .host import folders
from .inputs import CATEGORY, check_choice

_LORAS = "loras"
_NATIVE_SIZES = ("auto", *map(str, NATIVE_SIDES))
_DEVICES = ("default", "cpu")


def _file_input(name: str, folder: str) -> io.Combo.Input:
    tooltip = f"A GGUF, safetensors or .pth file in models/{folder}."
    return io.Combo.Input(name, options=folders.names(folder), tooltip=tooltip)


def _dtype_input() -> io.Combo.Input:
    tooltip = "The precision to compute in. Auto suits the device. Quantized weights stay packed either way."
    return io.Combo.Input("dtype", options=["auto", *DTYPES], default="auto", optional=True, tooltip=tooltip)


class SanaSprintDenoiserLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintDenoiserLoader",
            display_name="Sana Sprint Denoiser Loader",
            category=CATEGORY,
            description="Loads a Sana Sprint, Sana or Sana 1.5 denoiser of any size.",
            inputs=[
                _file_input("unet_name", Component.DENOISER.comfy_folder),
                _dtype_input(),
                io.Combo.Input(
                    "native_size",
                    options=list(_NATIVE_SIZES),
                    default="auto",
                    optional=True,
                    tooltip="Set it for Sana's 2K and 4K models if no config.json lies beside them. Sprint ignores it.",
                ),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def validate_inputs(cls, unet_name: str | None = None) -> bool | str:
        return folders.validate(Component.DENOISER.comfy_folder, unet_name)

    @classmethod
    def execute(cls, unet_name: str, dtype: str = "auto", native_size: str = "auto") -> io.NodeOutput:
        from .host.model import load_model

        check_choice("native_size", str(native_size), _NATIVE_SIZES)
        side = None if native_size == "auto" else int(native_size)
        return io.NodeOutput(load_model(folders.path(Component.DENOISER.comfy_folder, unet_name), dtype, side))


class SanaSprintGemmaLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        device_tooltip = "cpu keeps Gemma out of GPU memory, and makes each new prompt slower."
        return io.Schema(
            node_id="SanaSprintGemmaLoader",
            display_name="Sana Sprint Gemma Loader",
            category=CATEGORY,
            description="Loads Gemma 2 2B IT, which reads Sana's prompts.",
            inputs=[
                _file_input("clip_name", Component.GEMMA.comfy_folder),
                _dtype_input(),
                io.Combo.Input(
                    "device", options=list(_DEVICES), default="default", optional=True, tooltip=device_tooltip
                ),
            ],
            outputs=[io.Clip.Output()],
        )

    @classmethod
    def validate_inputs(cls, clip_name: str | None = None) -> bool | str:
        return folders.validate(Component.GEMMA.comfy_folder, clip_name)

    @classmethod
    def execute(cls, clip_name: str, dtype: str = "auto", device: str = "default") -> io.NodeOutput:
        from .host.clip import load_clip

        check_choice("device", device, _DEVICES)
        return io.NodeOutput(
            load_clip(folders.path(Component.GEMMA.comfy_folder, clip_name), dtype, on_cpu=device == "cpu")
        )


class SanaSprintVAELoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintVAELoader",
            display_name="Sana Sprint VAE Loader",
            category=CATEGORY,
            description="Loads DC-AE, Sana's autoencoder.",
            inputs=[_file_input("vae_name", Component.VAE.comfy_folder), _dtype_input()],
            outputs=[io.Vae.Output()],
        )

    @classmethod
    def validate_inputs(cls, vae_name: str | None = None) -> bool | str:
        return folders.validate(Component.VAE.comfy_folder, vae_name)

    @classmethod
    def execute(cls, vae_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .host.vae import load_vae

        return io.NodeOutput(load_vae(folders.path(Component.VAE.comfy_folder, vae_name), dtype))


class SanaSprintLoraLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintLoraLoader",
            display_name="Sana Sprint LoRA Loader",
            category=CATEGORY,
            description="Adds a LoRA to any Sana denoiser, quantized or not. Chain several to stack them.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from another LoRA loader."),
                _file_input("lora_name", _LORAS),
                io.Float.Input(
                    "strength_model",
                    default=1.0,
                    min=-MAX_LORA_STRENGTH,
                    max=MAX_LORA_STRENGTH,
                    step=0.01,
                    tooltip="1 is the LoRA as it was trained, and 0 is the model without it.",
                ),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def validate_inputs(cls, lora_name: str | None = None) -> bool | str:
        return folders.validate(_LORAS, lora_name)

    @classmethod
    def execute(cls, model: Any, lora_name: str, strength_model: float) -> io.NodeOutput:
        from .host.lora import with_lora

        return io.NodeOutput(with_lora(model, folders.path(_LORAS, lora_name), strength_model))
