"""One loader for each component. What a file holds is read from the file."""

from typing import Any

from comfy_api.latest import io

from ..sana_core.hub.comfyui import LORA_FOLDER, MODEL_FOLDERS
from ..sana_core.limits import MAX_LORA_STRENGTH, NATIVE_SIDES
from ..sana_core.runtime.precision import DTYPES, FLOAT8
from ..sana_core.weights.components import Component
from .host import fingerprints, folders, head_start
from .host.node import SanaNode
from .inputs import CATEGORY, check_choice

_DENOISERS = MODEL_FOLDERS[Component.DENOISER]
_TEXT_ENCODERS = MODEL_FOLDERS[Component.GEMMA]
_VAES = MODEL_FOLDERS[Component.VAE]
_CONTROL_NETS = MODEL_FOLDERS[Component.CONTROL_NET]
_NATIVE_SIZES = ("auto", *map(str, NATIVE_SIDES))
_DEVICES = ("default", "cpu")


def _file_input(name: str, folder: str) -> io.Combo.Input:
    tooltip = f"A GGUF, safetensors or .pth file in models/{folder}."
    return io.Combo.Input(name, options=folders.names(folder), tooltip=tooltip)


def _dtype_input(has_float8: bool = True) -> io.Combo.Input:
    tooltip, options = "The precision to compute in. Auto suits the device.", ["auto", *DTYPES]
    if has_float8:
        tooltip += " float8 rounds more coarsely in some layers, on NVIDIA cards from the RTX 40 series on."
        options.append(FLOAT8)
    return io.Combo.Input("dtype", options=options, default="auto", optional=True, tooltip=tooltip)


class SanaSprintDenoiserLoader(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintDenoiserLoader",
            display_name="Sana Sprint Denoiser Loader",
            category=CATEGORY,
            description="Loads a Sana Sprint, Sana or Sana 1.5 denoiser of any size.",
            inputs=[
                _file_input("unet_name", _DENOISERS),
                _dtype_input(),
                io.Combo.Input(
                    "native_size",
                    options=list(_NATIVE_SIZES),
                    default="auto",
                    optional=True,
                    tooltip="For Sana's 2K and 4K models, if neither their name nor a config.json says so.",
                ),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def validate_inputs(cls, unet_name: str | None = None) -> bool | str:
        return folders.validate(_DENOISERS, unet_name)

    @classmethod
    def fingerprint_inputs(cls, unet_name: str | None = None, **_: Any) -> str:
        return fingerprints.of(_DENOISERS, unet_name)

    @classmethod
    def execute(cls, unet_name: str, dtype: str = "auto", native_size: str = "auto") -> io.NodeOutput:
        from .host.model import load_model

        check_choice("native_size", str(native_size), _NATIVE_SIZES)
        side = None if native_size == "auto" else int(native_size)
        return io.NodeOutput(load_model(fingerprints.watched_path(_DENOISERS, unet_name), dtype, side))


class SanaSprintGemmaLoader(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        device_tooltip = "cpu keeps Gemma out of GPU memory, and makes each new prompt slower."
        return io.Schema(
            node_id="SanaSprintGemmaLoader",
            display_name="Sana Sprint Gemma Loader",
            category=CATEGORY,
            description="Loads Gemma 2 2B IT, which reads Sana's prompts.",
            inputs=[
                _file_input("clip_name", _TEXT_ENCODERS),
                _dtype_input(has_float8=False),
                io.Combo.Input(
                    "device", options=list(_DEVICES), default="default", optional=True, tooltip=device_tooltip
                ),
            ],
            outputs=[io.Clip.Output()],
        )

    @classmethod
    def validate_inputs(cls, clip_name: str | None = None) -> bool | str:
        return folders.validate(_TEXT_ENCODERS, clip_name)

    @classmethod
    def fingerprint_inputs(
        cls, clip_name: str | None = None, dtype: str = "auto", device: str = "default", **_: Any
    ) -> str:
        head_start.give((clip_name, dtype, device))
        return fingerprints.of(_TEXT_ENCODERS, clip_name)

    @classmethod
    def execute(cls, clip_name: str, dtype: str = "auto", device: str = "default") -> io.NodeOutput:
        from .host.clip import load_clip

        check_choice("device", device, _DEVICES)
        clip = load_clip(fingerprints.watched_path(_TEXT_ENCODERS, clip_name), dtype, on_cpu=device == "cpu")
        head_start.note_loaded((clip_name, dtype, device), clip)
        return io.NodeOutput(clip)


class SanaSprintVAELoader(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintVAELoader",
            display_name="Sana Sprint VAE Loader",
            category=CATEGORY,
            description="Loads DC-AE, Sana's autoencoder, or the faster DC-AE-Lite or TAESANA.",
            inputs=[_file_input("vae_name", _VAES), _dtype_input()],
            outputs=[io.Vae.Output()],
        )

    @classmethod
    def validate_inputs(cls, vae_name: str | None = None) -> bool | str:
        return folders.validate(_VAES, vae_name)

    @classmethod
    def fingerprint_inputs(cls, vae_name: str | None = None, **_: Any) -> str:
        return fingerprints.of(_VAES, vae_name)

    @classmethod
    def execute(cls, vae_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .host.vae import load_vae

        return io.NodeOutput(load_vae(fingerprints.watched_path(_VAES, vae_name), dtype))


class SanaSprintControlNetLoader(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintControlNetLoader",
            display_name="Sana Sprint ControlNet Loader",
            category=CATEGORY,
            description="Loads a ControlNet for Sana, for the stock Apply ControlNet.",
            inputs=[_file_input("control_net_name", _CONTROL_NETS), _dtype_input()],
            outputs=[io.ControlNet.Output()],
        )

    @classmethod
    def validate_inputs(cls, control_net_name: str | None = None) -> bool | str:
        return folders.validate(_CONTROL_NETS, control_net_name)

    @classmethod
    def fingerprint_inputs(cls, control_net_name: str | None = None, **_: Any) -> str:
        return fingerprints.of(_CONTROL_NETS, control_net_name)

    @classmethod
    def execute(cls, control_net_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .host.control import load_control_net

        return io.NodeOutput(load_control_net(fingerprints.watched_path(_CONTROL_NETS, control_net_name), dtype))


class SanaSprintLoraLoader(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintLoraLoader",
            display_name="Sana Sprint LoRA Loader",
            category=CATEGORY,
            description="Adds a LoRA to any Sana denoiser, quantized or not. Chain several to stack them.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from another LoRA loader."),
                _file_input("lora_name", LORA_FOLDER),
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
        return folders.validate(LORA_FOLDER, lora_name)

    @classmethod
    def fingerprint_inputs(cls, lora_name: str | None = None, **_: Any) -> str:
        return fingerprints.of(LORA_FOLDER, lora_name)

    @classmethod
    def execute(cls, model: Any, lora_name: str, strength_model: float) -> io.NodeOutput:
        from .host.lora import with_lora

        return io.NodeOutput(with_lora(model, fingerprints.watched_path(LORA_FOLDER, lora_name), strength_model))
