"""Our networks behind the inputs and outputs that Local Dream expects."""

from torch import Tensor, nn

from ..models.autoencoder import Autoencoder
from ..models.conditioning import Conditioning
from ..models.denoiser import Denoiser
from ..models.embeddings import GUIDANCE_SCALE
from ..models.gemma import Gemma
from ..models.network import Network
from ..ops import Operations
from ..text.prompt import MAX_PROMPT_TOKENS
from .mobile_ops import MobileOperations

CHUNKS = 4  # each boundary is in float32, which keeps a float16 Gemma from drifting
TEXT_ROWS = MAX_PROMPT_TOKENS + 1


class Graph(nn.Module):
    output = "out"
    has_weight_file = True

    def __init__(self, network: Network, **inputs: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.inputs = network, inputs  # the shapes, in the order that `compute` takes

    def weighted(self) -> nn.Module:
        """Return the module that holds every matrix which the graph reads."""
        return self.network

    def forward(self, *inputs: Tensor) -> Tensor:
        self.network.use_operations(self.operations(*inputs))
        try:
            return self.compute(*inputs)
        finally:
            self.network.use_operations(Operations())  # which also drops what it derived in the trace

    def operations(self, *inputs: Tensor) -> Operations:
        return MobileOperations()

    def compute(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


class DenoiserGraph(Graph):
    def __init__(self, denoiser: Denoiser, cells: int) -> None:
        super().__init__(
            denoiser,
            hidden_states=(1, denoiser.sizes.latent_channels, cells, cells),
            encoder_hidden_states=(1, TEXT_ROWS, denoiser.sizes.text_width),
            encoder_attention_mask=(1, TEXT_ROWS),
            timestep=(1,),
            guidance=(1,),
        )

    def compute(self, *inputs: Tensor) -> Tensor:
        latent, text, visible, sigma, guidance = inputs
        # The app scales the guidance before the graph, and our denoiser does so inside it.
        return self.network(latent, sigma, Conditioning(text, visible, guidance / GUIDANCE_SCALE))


class DecoderGraph(Graph):
    output = "image"
    has_weight_file = False
    network: Autoencoder

    def __init__(self, vae: Autoencoder, cells: int) -> None:
        super().__init__(vae, latent=(1, vae.latent_channels, cells, cells))
        self.stages = vae.decoder_stages()

    def weighted(self) -> nn.Module:
        return self.network.get_submodule("decoder")

    def compute(self, *inputs: Tensor) -> Tensor:
        x = inputs[0].permute(0, 2, 3, 1)
        for stage in self.stages:
            x = stage(x)
        return x.permute(0, 3, 1, 2).clamp(-1, 1)


class GemmaChunk(Graph):
    network: Gemma

    def __init__(self, gemma: Gemma, number: int, tokens: int) -> None:
        super().__init__(gemma, hidden_states=(1, tokens, gemma.sizes.width), attention_mask=(1, 1, tokens, tokens))
        self.span = slice(*(gemma.sizes.layers * edge // CHUNKS for edge in (number, number + 1)))

    def weighted(self) -> nn.Module:
        return self.network.layers[self.span]

    def operations(self, *inputs: Tensor) -> Operations:
        return MobileOperations(causal_mask=inputs[1])

    def compute(self, *inputs: Tensor) -> Tensor:
        gemma, (stream, mask) = self.network, inputs
        if self.span.start == self.span.stop:  # a small Gemma has fewer layers than chunks
            return stream + mask[0, :, :1, :1]  # adds zero, and keeps the mask among the inputs
        stream, normed = gemma.run_layers(stream, gemma.empty_cache(), self.span)
        return normed if self.span.stop == gemma.sizes.layers else stream
