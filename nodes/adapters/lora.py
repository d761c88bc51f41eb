"""Changes to the denoiser's weights: our LoRAs, and other nodes' LoRAs, merges and training. Each works, or is refused.

Clones of a MODEL share one network, so each carries its LoRAs in its options to every call.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...sana_core.checkpoints.checkpoint import Checkpoint, without_ones
from ...sana_core.checkpoints.lora import as_lora, read_lora, refuse_hypernoise
from ...sana_core.errors import SanaError
from ...sana_core.hub.comfyui import LORA_FOLDER
from ...sana_core.models.sana import Denoiser
from ...sana_core.weights.formats import DenseWeight, Weight
from ...sana_core.weights.low_rank import Lora
from .. import current_prompt
from ..files import folders
from ..notices import say
from .patcher import SanaPatcher

LORAS = "sana_loras"  # the key in transformer_options
NO_TRAINING = "this pack cannot train Sana; train with Diffusers or OneTrainer, and use the Sana Sprint LoRA Loader"
LORA_LEFT_OUT = (
    "a LoRA runs beside Sana's weights, so this node would leave it out;"
    " put the LoRA loader after this node, or merge the LoRA into a file with `sana-sprint convert`"
)
_OUR_LOADER = "for a LoRA, use the Sana Sprint LoRA Loader"


def with_lora(model: Any, path: Path, strength: float, is_for_noise: bool = False) -> Any:
    if not isinstance(getattr(model.model, "diffusion_model", None), Denoiser):
        raise SanaError("this MODEL is not Sana; connect the Sana Sprint Denoiser Loader, or use the stock LoRA loader")
    if model.backup and all(used.path != path.absolute() for used in model.runner.loras.in_use):
        model.unpatch_model(model.offload_device)  # A DoRA reads the weights, in which another job's patches may lie.
    lora = read_lora(path, model.runner, strength, is_for_noise)
    if is_for_noise and any(earlier.is_for_noise for earlier in loras_of(model)):
        raise SanaError("this MODEL has a noise LoRA already; use one Sana Sprint Noise LoRA Loader")
    clone = model.clone()
    _add_lora(clone, lora)
    return clone


def loras_of(model: Any) -> tuple[Lora, ...]:
    return model.model_options["transformer_options"].get(LORAS, ())


def has_active_lora(model: Any) -> bool:
    return any(lora.strength and not lora.is_for_noise for lora in loras_of(model))


def _add_lora(model: Any, lora: Lora) -> None:
    model.model_options["transformer_options"][LORAS] = (*loras_of(model), lora)
    model.size += lora.values * model.runner.network.dtype.itemsize


def _from_stock_patches(denoiser: Denoiser, patches: Mapping[Any, Any], strength: float) -> Lora | None:
    """Return what a stock loader has read from a LoRA's file, or None if it is anything else."""
    tensors: dict[str, Weight] = {}
    for key, patch in patches.items():
        if not isinstance(key, str) or (parts := _as_in_a_file(key, patch)) is None:
            return None
        tensors |= {name: DenseWeight.of(tensor) for name, tensor in parts.items()}
    return as_lora(Checkpoint(Path("The LoRA"), tensors), denoiser, strength)


def _as_in_a_file(key: str, patch: Any) -> dict[str, Tensor] | None:
    module = key.removesuffix(".weight").removesuffix(".bias")
    if isinstance(patch, tuple) and len(patch) == 2 and patch[0] == "diff":
        return {f"{module}.diff_b" if key.endswith(".bias") else f"{module}.diff": patch[1][0]}
    if getattr(patch, "name", None) != "lora":
        return None
    up, down, alpha, *other_parts = patch.weights
    if any(part is not None for part in other_parts):
        return None
    alpha = torch.tensor(float(len(down) if alpha is None else alpha))
    return {f"{module}.lora_up.weight": up, f"{module}.lora_down.weight": down, f"{module}.alpha": alpha}


class DenoiserPatcher(SanaPatcher):
    # The LoRA node that made this clone, and the changes that the MODEL had when it came to that node.
    _lora_node: tuple[Any, str, Any] | None = None

    def clone(self, *args: Any, **kwargs: Any) -> "DenoiserPatcher":
        if kwargs.get("force_deepcopy"):  # In ComfyUI, only the training node asks for this.
            raise SanaError(NO_TRAINING)
        ids = current_prompt.running_ids()
        node = current_prompt.running_node()
        clone = super().clone(*args, **kwargs)
        if self._lora_node and self._lora_node[0] == ids:
            clone._lora_node = self._lora_node
        else:
            self.check_lora_was_added()
            names = (value for name, value in node.get("inputs", {}).items() if "lora" in name)
            if loras := list(folders.find_all(LORA_FOLDER, names)):
                for file in loras if node["class_type"] != "SanaSprintNoiseLoraLoader" else ():
                    refuse_hypernoise(file)
                clone._lora_node = (ids, current_prompt.title_of(node), self._changes())
        return clone

    def check_lora_was_added(self) -> None:
        """Refuse a clone from a LoRA loader that matched none of its file's keys, and so changed nothing."""
        if self._lora_node and self._lora_node[0] != current_prompt.running_ids():
            _, title, changes_before = self._lora_node
            if changes_before == self._changes():
                raise SanaError(f"{title} found nothing in Sana's denoiser to change; {_OUR_LOADER}")

    def _changes(self) -> Any:
        return self.patches_uuid, loras_of(self), len(self.injections), len(self.hook_patches)

    def add_patches(
        self,
        patches: dict[Any, Any],
        strength_patch: float = 1.0,
        strength_model: float = 1.0,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        is_merge = any(isinstance(patch, list) for patch in patches.values())
        if has_active_lora(self) and (strength_model != 1 or (is_merge and strength_patch != 1)):
            raise SanaError(LORA_LEFT_OUT)
        needs_an_adapter = self._reaches_quantized_weights(patches) and strength_model == 1
        if needs_an_adapter and (adapter := _from_stock_patches(self.model.diffusion_model, patches, strength_patch)):
            _add_lora(self, adapter)
            return list(patches)
        if is_merge and not self._reaches_quantized_weights(patches):
            self._check_merge(patches)
        return super().add_patches(patches, strength_patch, strength_model, *args, **kwargs)

    def set_injections(self, key: str, injections: list[Any]) -> None:
        if key == "bypass_lora":  # It hooks each layer's `forward`, which fused matmuls and graphs never call.
            raise SanaError(
                f"the bypass loader cannot reach Sana's layers; {_OUR_LOADER}, which also leaves the weights alone"
            )
        super().set_injections(key, injections)

    def get_key_patches(self, *args: Any, **kwargs: Any) -> Any:
        if has_active_lora(self):
            raise SanaError(LORA_LEFT_OUT)
        if self.model.sana_quantized_weights:
            raise SanaError("this node cannot read quantized weights; load the BF16 file, not in int8")
        return super().get_key_patches(*args, **kwargs)

    def _check_patches(self, patches: dict[Any, Any]) -> None:
        if not patches:  # The stock LoRA loaders match few of Sana's names.
            raise SanaError(f"this node found nothing in Sana's denoiser to change; {_OUR_LOADER}")
        super()._check_patches(patches)

    def _check_merge(self, patches: dict[Any, Any]) -> None:
        for key, patch in patches.items():
            theirs = patch[0][0]
            try:
                ours = self.model.get_parameter(key)
            except AttributeError:
                say("The second model of this merge has weights that the first lacks. They are left out.")
                continue
            if isinstance(theirs, Tensor) and without_ones(theirs.shape) != without_ones(ours.shape):
                raise SanaError("these two models differ in size, so they cannot be merged; use two of the same size")
