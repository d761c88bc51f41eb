"""The Live node. In an ordinary job it draws one picture; in a live job, frames for as long as inputs come."""

from typing import Any

from comfy_api.latest import io

from ...sana_core.files.versions import FileVersion
from .. import provenance
from ..files.folders import input_file
from ..inputs import SIDES, guidance_input, named, seed_input, share_input, side_input, steps_input
from . import jobs
from .drawing import FrameDrawer
from .stream import DEFAULTS, MAX_SIDE, MAX_STEPS, NODE_ID, Settings

_SKETCH_WIDGET = "SANA_SPRINT_SKETCH"  # web/live/node.js makes it.


class SanaSprintLive(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named(NODE_ID, "Live"),
            description="Redraws the picture as you type and paint. An ordinary Run gives the same picture.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from a LoRA loader."),
                io.Clip.Input("clip", tooltip="From the Sana Sprint Gemma Loader."),
                io.Vae.Input("vae", tooltip="From the Sana Sprint VAE Loader. TAESANA is the fastest."),
                io.String.Input("prompt", multiline=True, tooltip="What to draw. (word:1.3) stresses a word."),
                io.String.Input("negative_prompt", multiline=True, tooltip="What to avoid."),
                seed_input("seed", DEFAULTS["seed"], "It is held, so that the picture is steady."),
                steps_input(MAX_STEPS),
                guidance_input(),
                share_input(
                    "strength",
                    DEFAULTS["strength"],
                    "How far to move from the sketch: 0 keeps it, 1 ignores it.",
                    display_mode=io.NumberDisplay.slider,
                ),
                *(side_input(name, MAX_SIDE, "The sketch is cropped to fit.") for name in SIDES),
                io.String.Input(
                    "sketch",
                    default="",
                    socketless=True,
                    tooltip="What is on the pad: a file in the input folder, or a data URL."
                    " With none, the prompt alone draws.",
                    extra_dict={"widgetType": _SKETCH_WIDGET},
                ),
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
        if job := jobs.running():
            from comfy_execution.graph_utils import ExecutionBlocker

            job.draw_frames(drawer, values)
            return io.NodeOutput(ExecutionBlocker(None), ExecutionBlocker(None))  # No node downstream is to run.
        picture, latent = drawer.draw(Settings.checked(values))
        picture = provenance.with_records(picture.to(vae.output_device), provenance.records_of(picture))
        return io.NodeOutput(picture, latent)
