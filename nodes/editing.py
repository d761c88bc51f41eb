"""The edit node."""

from typing import Any

from comfy_api.latest import io

from ..sana_core import limits
from ..sana_core.errors import SanaError
from ..sana_core.models.autoencoder import check_latent
from ..sana_core.sampling import schedule
from ..sana_core.sampling.noise import Seed
from .adapters.seamless import KEY as SEAMLESS
from .adapters.seamless import with_seamless
from .inputs import LATENT_CHANNELS, guidance_input, named, scale_input, seed_input, share_input, steps_input


class SanaSprintEdit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintEdit", "Edit"),
            description="Changes in a picture only what differs between two prompts.",
            inputs=[
                io.Model.Input("model", tooltip="From the Sana Sprint Denoiser Loader, or from a LoRA loader."),
                io.Conditioning.Input("source", tooltip="What the picture shows now."),
                io.Conditioning.Input("target", tooltip="What it is to show. Change only the words that matter."),
                io.Latent.Input("latent_image", tooltip="The encoded picture. A noise mask confines the edit."),
                seed_input("seed", 0, "A batch shares it, so that a clip does not flicker.", changes=True),
                steps_input(default=schedule.EDIT_STEPS),
                guidance_input(),
                share_input("strength", schedule.EDIT_STRENGTH, "How much may change. More also moves things."),
                scale_input(
                    "edit_scale", 1.0, limits.MAX_EDIT_SCALE, 0.05, "How far to go from the source towards the target."
                ),
            ],
            outputs=[io.Latent.Output()],
        )

    @classmethod
    def execute(
        cls, model: Any, source: list[Any], target: list[Any], latent_image: dict[str, Any],
        seed: int, steps: int, guidance: float, strength: float, edit_scale: float,
    ) -> io.NodeOutput:  # fmt: skip
        from .adapters.sampling import Edit, sample

        check_latent(latent_image["samples"], LATENT_CHANNELS)
        if not latent_image["samples"].any():
            raise SanaError("this latent is empty, so there is nothing to edit; connect the Sana Sprint Encode")
        edit = Edit(source, limits.check_number("edit scale", edit_scale, 0, limits.MAX_EDIT_SCALE))
        sigmas = schedule.flow_sigmas(schedule.edit_angles(steps, strength))
        if strength == 0:
            return io.NodeOutput(latent_image)
        own = {"guidance": limits.check_guidance(guidance), SEAMLESS: (seamless := latent_image.get(SEAMLESS, "off"))}
        guided = [[text, extras | own] for text, extras in target]
        seeds = [Seed(limits.check_seed(seed))] * len(latent_image["samples"])
        edited = sample(model, guided, latent_image, sigmas, seeds, edit)
        return io.NodeOutput(with_seamless(latent_image | {"samples": edited}, seamless))
