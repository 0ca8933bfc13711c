"""The DiT's weights under the names that F5-TTS gave them, which other families have kept."""

import torch

from f5serve.checkpoint.tensors import Shapes, Weights, layer, owned, renamed
from f5serve.nn.dit import POSITION_GROUPS, TIME_FEATURES, DiTSpec, TransformerSpec
from f5serve.nn.flow import Network

ROTARY_FREQUENCIES = "rotary_embed.inv_freq"  # computed, and not learnt
# This projection reads the noisy mel and then the conditions. Only the first changes from step to step, so its
# columns go to the DiT, and the rest go to the family's conditioning with the bias.
INPUT_WEIGHT, INPUT_BIAS = "input_embed.proj.weight", "input_embed.proj.bias"
CONVOLUTIONS = ("conv1d.0", "conv1d.2")  # the two for position, unless a family renamed them
_POSITION = "input_embed.conv_pos_embed"
SHARED_NAMES = {
    "time_embed.time_mlp.0": "time_in",
    "time_embed.time_mlp.2": "time_out",
    "transformer_blocks": "blocks",
    "attn.to_out.0": "out",
    "attn.q_norm": "q_norm",
    "attn.k_norm": "k_norm",
    "ff.ff.0.0": "ff_in",
    "ff.ff.2": "ff_out",
    "proj_out": "output",
}
_NAMES = {"attn_norm.linear": "modulation", "long_skip_connection": "long_skip", "norm_out.linear": "final_modulation"}


def time_shapes(spec: TransformerSpec) -> Shapes:
    return layer("time_embed.time_mlp.0", spec.dim, TIME_FEATURES) | layer("time_embed.time_mlp.2", spec.dim, spec.dim)


def input_shapes(spec: TransformerSpec, conditions: int, convolutions: tuple[str, str]) -> Shapes:
    """`conditions` is their width, and `convolutions` names the two for position."""
    shapes = layer("input_embed.proj", spec.dim, spec.channels + conditions)
    for name in convolutions:
        shapes |= layer(f"{_POSITION}.{name}", spec.dim, spec.dim // POSITION_GROUPS, 31)
    return shapes


def block_shapes(spec: TransformerSpec, attention: str, feed_forward: str) -> Shapes:
    shapes: Shapes = {}
    for name in "qkv":
        shapes |= layer(f"{attention}.to_{name}", spec.attention_dim, spec.dim)
    if spec.qk_norm:
        shapes |= {f"{attention}.{name}_norm.weight": (spec.head_dim,) for name in "qk"}
    shapes |= layer(f"{attention}.to_out.0", spec.dim, spec.attention_dim)
    shapes |= layer(f"{feed_forward}.ff.0.0", spec.ff_dim, spec.dim)
    return shapes | layer(f"{feed_forward}.ff.2", spec.dim, spec.ff_dim)


def trunk_shapes(spec: DiTSpec, conditions: int, convolutions: tuple[str, str]) -> Shapes:
    """From the input to the output."""
    dim, shapes = spec.dim, input_shapes(spec, conditions, convolutions)
    for index in range(spec.depth):
        block = f"transformer_blocks.{index}"
        shapes |= layer(f"{block}.attn_norm.linear", 6 * dim, spec.condition_dim)
        shapes |= block_shapes(spec, f"{block}.attn", f"{block}.ff")
    if spec.long_skip:
        shapes["long_skip_connection.weight"] = (dim, 2 * dim)
    return shapes | layer("norm_out.linear", 2 * dim, spec.condition_dim) | layer("proj_out", spec.channels, dim)


def dit_network(spec: DiTSpec, stock: Weights, convolutions: tuple[str, str]) -> Network:
    """From weights with the shapes above."""
    return Network(spec, own_weights(spec, stock, convolutions, SHARED_NAMES | _NAMES))


def own_weights(spec: TransformerSpec, stock: Weights, convolutions: tuple[str, str], names: dict[str, str]) -> Weights:
    """Under our names, with queries, keys and values in one layer."""
    rest = {name: weight for name, weight in stock.items() if name != INPUT_BIAS}
    own = {"input.weight": owned(rest.pop(INPUT_WEIGHT)[:, : spec.channels])}
    for index in range(spec.depth):
        for kind in ("weight", "bias"):
            parts = [rest.pop(f"transformer_blocks.{index}.attn.to_{part}.{kind}") for part in "qkv"]
            own[f"blocks.{index}.qkv.{kind}"] = torch.cat(parts).float()
    first, second = (f"{_POSITION}.{name}" for name in convolutions)
    return own | renamed(rest, names | {first: "position.first", second: "position.second"})
