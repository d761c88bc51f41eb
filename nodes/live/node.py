"""The Live node. In an ordinary job it draws one picture; in a live job, frames for as long as inputs come."""

from typing import Any

from comfy_api.latest import io

from ...sana_core import limits
from ...sana_core.files.versions import FileVersion
from ..host import live_jobs
from ..host.folders import input_file
from ..host.node import SanaNode
from ..inputs import CATEGORY, guidance_input, steps_input
from .drawing import FrameDrawer
from .settings import DEFAULTS, MAX_SIDE, MAX_STEPS, NODE_ID, Settings

_SKETCH_WIDGET = "SANA_SPRINT_SKETCH"  # web/live/node.js makes it


def _side_input(name: str) -> io.Int.Input:
    tooltip = "A multiple of 32. The sketch is cropped to fit."
    return io.Int.Input(name, default=DEFAULTS[name], min=limits.CELL, max=MAX_SIDE, step=limits.CELL, tooltip=tooltip)


def _sketch_input() -> io.String.Input:
    tooltip = "What is on the pad: a file in the input folder, or a data URL. With none, the prompt alone draws."
    sketch = io.String.Input("sketch", default="", socketless=True, tooltip=tooltip)
    sketch.extra_dict = {"widgetType": _SKETCH_WIDGET}  # older ComfyUI has no argument for it
    return sketch


class SanaSprintLive(SanaNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=NODE_ID,
            display_name="Sana Sprint Live",
            category=CATEGORY,
            description="Redraws the picture as you type and paint. An ordinary Run gives the same picture.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from a LoRA loader."),
                io.Clip.Input("clip", tooltip="From the Sana Sprint Gemma Loader."),
                io.Vae.Input("vae", tooltip="From the Sana Sprint VAE Loader. TAESANA is the fastest."),
                io.String.Input("prompt", multiline=True, tooltip="What to draw. (word:1.3) stresses a word."),
                io.String.Input("negative_prompt", multiline=True, tooltip="What to avoid."),
                io.Int.Input(
                    "seed",
                    default=DEFAULTS["seed"],
                    min=0,
                    max=limits.MAX_SEED,
                    control_after_generate=False,
                    tooltip="It is held, so that the picture is steady.",
                ),
                steps_input(MAX_STEPS),
                guidance_input(),
                io.Float.Input(
                    "strength",
                    default=DEFAULTS["strength"],
                    min=0.0,
                    max=1.0,
                    step=0.01,
                    display_mode=io.NumberDisplay.slider,
                    tooltip="How far to move from the sketch: 0 keeps it, 1 ignores it.",
                ),
                _side_input("width"),
                _side_input("height"),
                _sketch_input(),
            ],
            outputs=[io.Image.Output(), io.Latent.Output()],
        )

    @classmethod
    def fingerprint_inputs(cls, sketch: Any = "", **_: Any) -> str:
        path = input_file(sketch) if isinstance(sketch, str) else None
        return str(path and FileVersion.of(path).identity)

    @classmethod
    def execute(cls, model: Any, clip: Any, vae: Any, **values: Any) -> io.NodeOutput:
        drawer = FrameDrawer(model, clip, vae)
        if job := live_jobs.running():
            job.draw_frames(drawer, values)
            return io.NodeOutput(*live_jobs.blockers(2))
        picture, latent = drawer.draw(Settings.checked(values))
        return io.NodeOutput(picture.to(vae.output_device), latent)
