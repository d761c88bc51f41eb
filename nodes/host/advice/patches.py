"""What other nodes put on a MODEL. Most of it is made for the insides of another network."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management
import comfy.model_sampling
import torch
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ....sana_core.errors import SanaError, first_line
from ....sana_core.runtime.devices import is_out_of_memory
from ..notices import say

OUR_PREFIX = "sana_"  # of our own options and wrappers

_GUIDANCE_FUNCTIONS = ("sampler_pre_cfg_function", "sampler_cfg_function", "sampler_post_cfg_function")
_BATCH_FUNCTION = "sampler_calc_cond_batch_function"
_TOLD_OF = "sana_told_of"  # in a job's transformer_options: the nodes that have had their notice
_KEYS_BEFORE = "sana_keys_before"  # likewise: its keys before a wrapper around the model had them
_PATCHES = ("patches", "patches_replace")
# ComfyUI's sampling loop reads these, whatever the network.
_READ_BY_THE_LOOP = {
    *_GUIDANCE_FUNCTIONS, _BATCH_FUNCTION, "transformer_options", "disable_cfg1_optimization", "model_function_wrapper",
    "denoise_mask_function", "context_handler", "wrappers", "callbacks",
}  # fmt: skip


def check_layer_patches(options: dict[str, Any]) -> None:
    """At each call of the model, as some nodes patch only the extra calls that they make."""
    for maker in _makers([options.get(key) for key in _PATCHES]):
        options.get(_TOLD_OF, set()).add(maker)
        if maker == "NAGuidance":
            say("NAGuidance has no effect on Sana. Connect the negative prompt to the Sana Sprint Sampler instead.")
        else:
            say(f"{maker} patches layers that Sana does not have, so it has no effect. Bypass it.")
    if _KEYS_BEFORE in options:
        _say_unread(options.keys() - options[_KEYS_BEFORE] - {_KEYS_BEFORE, *_PATCHES})


def _say_unread(options: Iterable[str]) -> None:
    for option in sorted(options):
        say(f"A node set {option} on the MODEL. Sana does not read it, so it has no effect.")


def _noting_keys(wrapper: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def noting(apply_model: Any, call: dict[str, Any]) -> Tensor:
        options = call["c"]["transformer_options"]
        options[_KEYS_BEFORE] = frozenset(options)
        return wrapper(apply_model, call)

    return noting


def check_model(patcher: Any, has_own_schedule: bool) -> None:
    """`has_own_schedule`: the sampler does not take its levels from the MODEL."""
    sampling = patcher.object_patches.get("model_sampling")
    if sampling is not None and not isinstance(sampling, comfy.model_sampling.CONST):
        say("This ModelSampling node is for another kind of model, and gives noise with Sana. Bypass it.")
    elif sampling is not None and has_own_schedule:
        say(
            "The Sana Sprint Sampler has its own schedule, so a ModelSampling node does not shift it. Bypass that node."
        )
    if "manual_cast_dtype" in patcher.object_patches:
        say("A node set the MODEL's precision, which has no effect on Sana. Set dtype in the Denoiser Loader.")
    for maker in _makers(patcher.wrappers.get(WrappersMP.DIFFUSION_MODEL)):
        say(f"{maker} wraps a network that Sana does not have, so it has no effect. Bypass it.")
    _say_unread(_unread_options(patcher))


def _unread_options(patcher: Any) -> list[str]:
    """An option may be a note for its node's own wrapper. torch.compile's wrapper finds nothing to compile."""
    keys = {*patcher.model_options, *patcher.model_options["transformer_options"]} - _READ_BY_THE_LOOP - {*_PATCHES}
    if _makers(_foreign_wrappers(patcher)):
        keys &= {"torch_compile_kwargs"}
    return [key for key in keys if not key.startswith(OUR_PREFIX)]


def _foreign_wrappers(patcher: Any) -> list[Any]:
    wrappers = [patcher.model_options.get("model_function_wrapper")]
    for by_key in patcher.wrappers.values():
        wrappers += [each for key, each in by_key.items() if not str(key).startswith(OUR_PREFIX)]
    return wrappers


def _makers(patches: Any) -> list[str]:
    """The names of the classes that made these functions, which are their nodes' as a rule."""
    if isinstance(patches, dict):
        patches = list(patches.values())
    if isinstance(patches, list | tuple):
        return sorted({maker for patch in patches for maker in _makers(patch)})
    if patches is None:
        return []
    function = getattr(patches, "func", patches)
    return [getattr(function, "__qualname__", type(function).__name__).partition(".")[0]]


class _GuidanceWatch:
    """Sees whether the functions around the guidance change any prediction. Without a cfg, most cannot."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.has_changed = False
        self._plain: Tensor | None = None
        before, _, after = _GUIDANCE_FUNCTIONS
        options[before] = [self._note_plain, *options.get(before, ())]
        options[after] = [*options.get(after, ()), self._compare]

    def _note_plain(self, args: dict[str, Any]) -> list[Tensor]:
        towards, away = args["conds_out"][:2]
        self._plain = away + (towards - away) * args["cond_scale"]
        return args["conds_out"]

    def _compare(self, args: dict[str, Any]) -> Tensor:
        result = args["denoised"]
        self.has_changed |= self._plain is None or not torch.allclose(result, self._plain, atol=1e-4)
        return result


@contextmanager
def watching(guider: Any) -> Iterator[None]:
    """Around a job, to name the nodes that did nothing in it, or that broke it."""
    options = guider.model_options  # this job's own copy
    functions = [options.get(key) for key in _GUIDANCE_FUNCTIONS]
    if getattr(guider, "cfg", 1) == 1:
        functions.append(options.get(_BATCH_FUNCTION))
    guiding = _makers(functions)
    patching = _makers([options["transformer_options"].get(key) for key in _PATCHES])
    suspects = sorted({*guiding, *patching, *_makers(_foreign_wrappers(guider.model_patcher))})
    told_of: set[str] = set()
    options["transformer_options"][_TOLD_OF] = told_of
    if wrapper := options.get("model_function_wrapper"):
        options["model_function_wrapper"] = _noting_keys(wrapper)
    watch = _GuidanceWatch(options) if guiding else None
    try:
        yield
    except (SanaError, comfy.model_management.InterruptProcessingException):
        raise
    except Exception as error:
        if not suspects or is_out_of_memory(error):
            raise
        raise SanaError(f"{' or '.join(suspects)} does not work with Sana ({first_line(error)}); bypass it") from error
    if watch and not watch.has_changed:
        for maker in sorted(set(guiding) - told_of):
            say(f"{maker} changed nothing in this job: it needs a cfg, more steps or another model. Bypass it.")
