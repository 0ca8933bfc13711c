"""The DiT's weights under the names that F5-TTS gave them, which other families have kept."""

import torch

from f5serve.checkpoint.tensors import Shapes, Weights, layer, owned, renamed
from f5serve.nn.dit import POSITION_GROUPS, TIME_FEATURES, DiTSpec, Network

ROTARY_FREQUENCIES = "rotary_embed.inv_freq"  # computed, and not learnt
# This projection reads the noisy mel and then the conditions. Only the first changes from step to step, so its
# columns go to the DiT, and the rest go to the family's conditioning with the bias.
INPUT_WEIGHT, INPUT_BIAS = "input_embed.proj.weight", "input_embed.proj.bias"
_POSITION = "input_embed.conv_pos_embed"
_NAMES = {
    "time_embed.time_mlp.0": "time_in",
    "time_embed.time_mlp.2": "time_out",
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


def time_shapes(spec: DiTSpec) -> Shapes:
    return layer("time_embed.time_mlp.0", spec.dim, TIME_FEATURES) | layer("time_embed.time_mlp.2", spec.dim, spec.dim)


def trunk_shapes(spec: DiTSpec, conditions: int, convolutions: tuple[str, str]) -> Shapes:
    """From the input to the output. `conditions` is their width, and `convolutions` names the two for position."""
    dim = spec.dim
    shapes = layer("input_embed.proj", dim, spec.channels + conditions)
    for name in convolutions:
        shapes |= layer(f"{_POSITION}.{name}", dim, dim // POSITION_GROUPS, 31)
    for index in range(spec.depth):
        block = f"transformer_blocks.{index}"
        shapes |= layer(f"{block}.attn_norm.linear", 6 * dim, dim)
        for name in "qkv":
            shapes |= layer(f"{block}.attn.to_{name}", spec.attention_dim, dim)
        if spec.qk_norm:
            shapes |= {f"{block}.attn.{name}_norm.weight": (spec.head_dim,) for name in "qk"}
        shapes |= layer(f"{block}.attn.to_out.0", dim, spec.attention_dim)
        shapes |= layer(f"{block}.ff.ff.0.0", spec.ff_dim, dim) | layer(f"{block}.ff.ff.2", dim, spec.ff_dim)
    if spec.long_skip:
        shapes["long_skip_connection.weight"] = (dim, 2 * dim)
    return shapes | layer("norm_out.linear", 2 * dim, dim) | layer("proj_out", spec.channels, dim)


def dit_network(spec: DiTSpec, stock: Weights, convolutions: tuple[str, str]) -> Network:
    """From weights with the shapes above."""
    rest = {name: weight for name, weight in stock.items() if name != INPUT_BIAS}
    own = {"input.weight": owned(rest.pop(INPUT_WEIGHT)[:, : spec.channels])}
    for index in range(spec.depth):
        for kind in ("weight", "bias"):
            parts = [rest.pop(f"transformer_blocks.{index}.attn.to_{part}.{kind}") for part in "qkv"]
            own[f"blocks.{index}.qkv.{kind}"] = torch.cat(parts).float()
    first, second = (f"{_POSITION}.{name}" for name in convolutions)
    return Network(spec, own | renamed(rest, _NAMES | {first: "position.first", second: "position.second"}))
