"""One loader for each component. What a file holds is read from the file."""

from pathlib import Path
from typing import Any

from comfy_api.latest import io

from ..sana_core import limits
from ..sana_core.devices.precision import DTYPES, FLOAT8, INT8
from ..sana_core.hub.comfyui import LORA_FOLDER, MODEL_FOLDERS
from ..sana_core.limits import MAX_LORA_STRENGTH, NATIVE_SIDES
from ..sana_core.runtime.components import Component
from .files import fingerprints, folders
from .inputs import choice_input, named

_FOLDERS = {  # Each loader has one of these inputs.
    "unet_name": MODEL_FOLDERS[Component.DENOISER],
    "clip_name": MODEL_FOLDERS[Component.GEMMA],
    "vae_name": MODEL_FOLDERS[Component.VAE],
    "control_net_name": MODEL_FOLDERS[Component.CONTROL_NET],
    "lora_name": LORA_FOLDER,
}
_NATIVE_SIZES = ("auto", *map(str, NATIVE_SIDES))
_DEVICES = ("default", "cpu")
_DTYPE_TOOLTIP = (
    "The precision to compute in. Auto suits the device and the file. int8 is the fastest on a CPU or a small card."
)


def _file_input(name: str) -> io.Combo.Input:
    tooltip = f"A GGUF, safetensors or .pth file in models/{_FOLDERS[name]}."
    return io.Combo.Input(name, options=folders.names(_FOLDERS[name]), tooltip=tooltip)


def _path(input_name: str, file: str) -> Path:
    return fingerprints.watched_path(_FOLDERS[input_name], file)


def _dtype_input() -> io.Combo.Input:
    return choice_input("dtype", ["auto", *DTYPES, FLOAT8, INT8], f"{_DTYPE_TOOLTIP} float8 is read as int8.")


class _Loader(io.ComfyNode):
    @classmethod
    def validate_inputs(
        cls,
        unet_name: Any = None,
        clip_name: Any = None,
        vae_name: Any = None,
        control_net_name: Any = None,
        lora_name: Any = None,
    ) -> bool | str:
        # ComfyUI leaves to us the inputs that are named here. With `**kwargs` it would check none of the others.
        given = zip(_FOLDERS.values(), (unet_name, clip_name, vae_name, control_net_name, lora_name), strict=True)
        return next((folders.validate(folder, name) for folder, name in given if name is not None), True)

    @classmethod
    def fingerprint_inputs(cls, **inputs: Any) -> str:
        return "".join(fingerprints.of(folder, inputs[name]) for name, folder in _FOLDERS.items() if name in inputs)


class SanaSprintDenoiserLoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintDenoiserLoader", "Denoiser Loader"),
            description="Loads a Sana Sprint, Sana or Sana 1.5 denoiser of any size.",
            inputs=[
                _file_input("unet_name"),
                _dtype_input(),
                choice_input(
                    "native_size",
                    _NATIVE_SIZES,
                    "For Sana's 2K and 4K models, if neither their name nor a config.json says so.",
                ),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def execute(cls, unet_name: str, dtype: str = "auto", native_size: str = "auto") -> io.NodeOutput:
        from .adapters.model import load_model

        limits.check_choice("native_size", str(native_size), _NATIVE_SIZES)
        side = None if native_size == "auto" else int(native_size)
        return io.NodeOutput(load_model(_path("unet_name", unet_name), dtype, side))


class SanaSprintGemmaLoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintGemmaLoader", "Gemma Loader"),
            description="Loads Gemma 2 2B IT, which reads Sana's prompts.",
            inputs=[
                _file_input("clip_name"),
                choice_input("dtype", ["auto", *DTYPES, INT8], _DTYPE_TOOLTIP),
                choice_input(
                    "device", _DEVICES, "cpu keeps Gemma out of GPU memory, and makes each new prompt slower."
                ),
            ],
            outputs=[io.Clip.Output()],
        )

    @classmethod
    def execute(cls, clip_name: str, dtype: str = "auto", device: str = "default") -> io.NodeOutput:
        from .adapters.clip import load_clip

        limits.check_choice("device", device, _DEVICES)
        return io.NodeOutput(load_clip(_path("clip_name", clip_name), dtype, on_cpu=device == "cpu"))


class SanaSprintVAELoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintVAELoader", "VAE Loader"),
            description="Loads DC-AE, Sana's autoencoder, or the faster DC-AE-Lite or TAESANA.",
            inputs=[_file_input("vae_name"), _dtype_input()],
            outputs=[io.Vae.Output()],
        )

    @classmethod
    def execute(cls, vae_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .adapters.vae import load_vae

        return io.NodeOutput(load_vae(_path("vae_name", vae_name), dtype))


class SanaSprintControlNetLoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintControlNetLoader", "ControlNet Loader"),
            description="Loads a ControlNet for Sana, for the stock Apply ControlNet.",
            inputs=[_file_input("control_net_name"), _dtype_input()],
            outputs=[io.ControlNet.Output()],
        )

    @classmethod
    def execute(cls, control_net_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .adapters.control import load_control_net

        return io.NodeOutput(load_control_net(_path("control_net_name", control_net_name), dtype))


class SanaSprintLoraLoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintLoraLoader", "LoRA Loader"),
            description="Adds a LoRA to any Sana denoiser, quantized or not. Chain several to stack them.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from another LoRA loader."),
                _file_input("lora_name"),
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
    def execute(cls, model: Any, lora_name: str, strength_model: float) -> io.NodeOutput:
        from .adapters.lora import with_lora

        return io.NodeOutput(with_lora(model, _path("lora_name", lora_name), strength_model))


class SanaSprintNoiseLoraLoader(_Loader):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintNoiseLoraLoader", "Noise LoRA Loader"),
            description="Adds HyperNoise, which improves the noise that a picture starts from, at one more step.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from a LoRA loader."),
                _file_input("lora_name"),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def execute(cls, model: Any, lora_name: str) -> io.NodeOutput:
        from .adapters.lora import with_lora

        return io.NodeOutput(with_lora(model, _path("lora_name", lora_name), 1, is_for_noise=True))
