"""One loader for each part. What a file holds is read from the file."""

from comfy_api.latest import io

from ..sana_core.devices import DTYPES
from ..sana_core.parts import Part
from .host import folders
from .shared import CATEGORY


def _file_input(name: str, part: Part) -> io.Combo.Input:
    tooltip = f"A GGUF or safetensors file in models/{part.comfy_folder}."
    return io.Combo.Input(name, options=folders.names(part), tooltip=tooltip)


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
            description="Loads a Sana denoiser of any size.",
            inputs=[_file_input("unet_name", Part.DENOISER), _dtype_input()],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def execute(cls, unet_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .host.model import load_model

        return io.NodeOutput(load_model(folders.path(Part.DENOISER, unet_name), dtype))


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
                _file_input("clip_name", Part.GEMMA),
                _dtype_input(),
                io.Combo.Input(
                    "device", options=["default", "cpu"], default="default", optional=True, tooltip=device_tooltip
                ),
            ],
            outputs=[io.Clip.Output()],
        )

    @classmethod
    def execute(cls, clip_name: str, dtype: str = "auto", device: str = "default") -> io.NodeOutput:
        from .host.clip import load_clip

        return io.NodeOutput(load_clip(folders.path(Part.GEMMA, clip_name), dtype, on_cpu=device == "cpu"))


class SanaSprintVAELoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SanaSprintVAELoader",
            display_name="Sana Sprint VAE Loader",
            category=CATEGORY,
            description="Loads DC-AE, Sana's autoencoder.",
            inputs=[_file_input("vae_name", Part.VAE), _dtype_input()],
            outputs=[io.Vae.Output()],
        )

    @classmethod
    def execute(cls, vae_name: str, dtype: str = "auto") -> io.NodeOutput:
        from .host.vae import load_vae

        return io.NodeOutput(load_vae(folders.path(Part.VAE, vae_name), dtype))
