"""The text encoder's sizes and switches, and its weights under the names that F5-TTS gave them."""

from dataclasses import dataclass

from f5serve.checkpoint import tensors
from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.families.stock_dit import INPUT_BIAS, INPUT_WEIGHT

TEXT, EMBEDDING = "text_embed.", "text_embed.text_embed.weight"
_NAMES = tensors.CONVNEXT_NAMES | {
    "text_embed.text_embed": "embedding",
    "text_embed.text_blocks": "blocks",
    "grn.": "grn_",
}


@dataclass(frozen=True)
class TextSpec:
    channels: int  # of the mel
    dim: int  # of the flow network
    text_dim: int
    text_layers: int
    vocab_size: int  # the embedding has one more row, for the filler
    text_masking: bool = False
    text_upsampling: bool = False
    keeps_text: bool = False  # in the unguided branch


def text_shapes(spec: TextSpec) -> Shapes:
    text_dim = spec.text_dim
    shapes: Shapes = {EMBEDDING: (spec.vocab_size + 1, text_dim)}
    for index in range(spec.text_layers):
        block = f"text_embed.text_blocks.{index}"
        shapes |= tensors.convnext_block(block, text_dim, 2 * text_dim)
        shapes |= {f"{block}.grn.{name}": (1, 1, 2 * text_dim) for name in ("gamma", "beta")}
    return shapes


def text_weights(spec: TextSpec, stock: Weights, owner: str) -> Weights:
    """Its share of a whole network's weights, in float32 on the CPU, under the names of `TextEncoder`."""
    stock = {name: weight for name, weight in stock.items() if name.startswith((TEXT, INPUT_WEIGHT, INPUT_BIAS))}
    tensors.check_finite(stock, owner)
    own = {"input.weight": stock.pop(INPUT_WEIGHT)[:, spec.channels :], "input.bias": stock.pop(INPUT_BIAS)}
    own |= {name: weight.flatten() if ".grn." in name else weight for name, weight in stock.items()}
    return tensors.renamed(own, _NAMES)
