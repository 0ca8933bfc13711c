"""A checkpoint under the names of our own model."""

from dataclasses import dataclass, field

from f5serve.checkpoint.tensors import Weights, check_finite, joined, owned, renamed
from f5serve.core.settings import Settings
from f5serve.families.f5.locate import locate_weights
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.f5.stock import read_stock_model, read_stock_weights
from f5serve.families.f5.vocabulary import Vocabulary

_DIT_NAMES = {
    "time_embed.time_mlp.0": "time_in",
    "time_embed.time_mlp.2": "time_out",
    "input_embed.conv_pos_embed.conv1d.0": "position.first",
    "input_embed.conv_pos_embed.conv1d.2": "position.second",
    "transformer_blocks": "blocks",
    "attn_norm.linear": "modulation",
    "attn.to_out.0": "out",
    "attn.q_norm": "q_norm",
    "attn.k_norm": "k_norm",
    "ff.ff.0.0": "ff_in",
    "ff.ff.2": "ff_out",
    "long_skip_connection": "long_skip",
    "norm_out.linear": "final_modulation",
    "proj_out": "output",
}
_CONDITIONER_NAMES = {
    "text_embed.text_embed": "embedding",
    "text_embed.text_blocks": "blocks",
    "dwconv": "depthwise",
    "pwconv1": "expand",
    "pwconv2": "contract",
    "grn.": "grn_",
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    spec: ModelSpec
    vocabulary: Vocabulary = field(repr=False)
    dit: Weights = field(repr=False)  # float32 on the CPU, for model.dit.DiT
    conditioner: Weights = field(repr=False)  # likewise, for model.conditioner.Conditioner
    fingerprint: str  # differs whenever the sound could


def load_checkpoint(settings: Settings) -> Checkpoint:
    stock = read_stock_model(settings)
    check_finite(stock.weights, stock.name)
    return Checkpoint(stock.name, stock.spec, stock.vocabulary, *_split(stock.weights, stock.spec), stock.fingerprint)


def load_dit(settings: Settings) -> tuple[ModelSpec, Weights]:
    """A checkpoint's `spec` and `dit`, for which no vocabulary is needed."""
    file = locate_weights(settings)
    spec, weights, _ = read_stock_weights(file, settings)
    check_finite(weights, file.name)
    return spec, _split(weights, spec)[0]


def _split(stock: Weights, spec: ModelSpec) -> tuple[Weights, Weights]:
    """The DiT's weights and the Conditioner's."""
    rest = dict(stock)
    text = {name: rest.pop(name) for name in stock if name.startswith("text_embed.")}
    conditioner = renamed({n: w.flatten() if ".grn." in n else w for n, w in text.items()}, _CONDITIONER_NAMES)

    # The projection reads the noisy mel, the prompt and the text. Only the first changes from step to step.
    projection, channels = rest.pop("input_embed.proj.weight"), spec.mel.channels
    conditioner["input.weight"] = owned(projection[:, channels:])
    conditioner["input.bias"] = owned(rest.pop("input_embed.proj.bias"))
    dit = {"input.weight": owned(projection[:, :channels])}

    for index in range(spec.depth):
        for kind in ("weight", "bias"):
            parts = [rest.pop(f"transformer_blocks.{index}.attn.to_{part}.{kind}") for part in "qkv"]
            dit[f"blocks.{index}.qkv.{kind}"] = joined(parts)
    return dit | renamed(rest, _DIT_NAMES), conditioner
