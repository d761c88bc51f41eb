"""Our networks behind the inputs and outputs that Local Dream expects, with plain weights to trace."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from ..devices.precision import is_finite
from ..devices.threads import on_this_thread
from ..errors import SanaError
from ..models.autoencoder import Autoencoder, run_stages
from ..models.gemma import Gemma
from ..models.layers import Linear, Network, frozen, parameter_slots
from ..models.sana import GUIDANCE_SCALE, Conditioning, Denoiser
from ..ops.dispatch import other_forms
from ..text.prompt import MAX_PROMPT_TOKENS
from ..weights.formats import DenseWeight
from ..weights.low_rank import Lora, merged
from .mobile_ops import FORMS, causal_attention

CHUNKS = 4  # Each boundary is in float32, which keeps a float16 Gemma from drifting.
TEXT_ROWS = MAX_PROMPT_TOKENS + 1


class Graph(nn.Module):
    output = "out"
    has_weight_file = True

    def __init__(self, network: Network, part: nn.Module, **inputs: tuple[int, ...]) -> None:
        super().__init__()
        self.network = network
        self.part = part  # of the network, with every matrix that the graph reads
        self.inputs = inputs  # the shapes, in the order that `forward` takes


class DenoiserGraph(Graph):
    def __init__(self, denoiser: Denoiser, cells: int) -> None:
        super().__init__(
            denoiser,
            denoiser,
            hidden_states=(1, denoiser.sizes.latent_channels, cells, cells),
            encoder_hidden_states=(1, TEXT_ROWS, denoiser.sizes.text_size),
            encoder_attention_mask=(1, TEXT_ROWS),
            timestep=(1,),
            guidance=(1,),
        )

    @on_this_thread(other_forms, FORMS)
    def forward(self, latent: Tensor, text: Tensor, visible: Tensor, sigma: Tensor, guidance: Tensor) -> Tensor:
        # The app scales the guidance before the graph, and our denoiser does so inside it.
        return self.network(latent, sigma, Conditioning(text, visible, guidance / GUIDANCE_SCALE))


class DecoderGraph(Graph):
    output = "image"
    has_weight_file = False
    network: Autoencoder

    def __init__(self, vae: Autoencoder, cells: int) -> None:
        super().__init__(vae, vae.get_submodule("decoder"), latent=(1, vae.latent_channels, cells, cells))

    @on_this_thread(other_forms, FORMS)
    def forward(self, latent: Tensor) -> Tensor:
        return run_stages(self.network.decoder_stages, latent.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).clamp(-1, 1)


class GemmaChunk(Graph):
    network: Gemma

    def __init__(self, gemma: Gemma, number: int, tokens: int) -> None:
        self.span = slice(*(gemma.sizes.num_layers * edge // CHUNKS for edge in (number, number + 1)))
        super().__init__(
            gemma,
            gemma.layers[self.span],
            hidden_states=(1, tokens, gemma.sizes.hidden_size),
            attention_mask=(1, 1, tokens, tokens),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.span.start == self.span.stop:  # A small Gemma has fewer layers than chunks.
            return x + mask[0, :, :1, :1]  # This adds zero, and keeps the mask among the inputs.
        with on_this_thread(other_forms, FORMS | {"causal_attention": partial(causal_attention, mask=mask)}):
            x, normed, _ = self.network.run_blocks(x, self.network.empty_cache(), span=self.span)
        return normed if self.span.stop == self.network.sizes.num_layers else x


def halved(values: Tensor, name: str) -> Tensor:
    if not is_finite(halves := values.half()):
        raise SanaError(f"tensor {name} has values that float16 cannot hold; use a model whose weights fit it")
    return halves


@contextmanager
def unpacked(root: nn.Module, loras: Sequence[Lora]) -> Iterator[None]:
    """Hold the weights in float32 for a while, with the LoRAs merged in. Refuse any that do not fit float16."""
    with ExitStack() as undo:
        for name, shape, owner, leaf in parameter_slots(root):
            is_matrix = isinstance(owner, Linear) and leaf == "weight"
            attribute = "matrix" if is_matrix else leaf
            original = getattr(owner, attribute)
            undo.callback(setattr, owner, attribute, original)
            values = merged(name, original.dense()[:, : shape[1]] if is_matrix else original, loras).contiguous()
            halved(values, name)
            setattr(owner, attribute, DenseWeight.of(values) if is_matrix else frozen(values))
        yield
