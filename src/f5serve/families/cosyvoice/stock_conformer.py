"""The conformer's weights under the names that CosyVoice 2 gives them in flow.pt."""

import math

import torch
import torch.nn.functional as F

from f5serve.checkpoint.tensors import Shapes, Weights, layer, renamed
from f5serve.nn.conformer import UPSAMPLING_TAPS, ConformerSpec

EMBEDDING = "input_embedding.weight"
# Each of these two is a linear layer and a norm, whose output is then scaled by the root of its width.
TOKEN_EMBED, FRAME_EMBED = "encoder.embed.out", "encoder.up_embed.out"
_NAMES = {
    "encoder.encoders": "conformer.blocks",
    "encoder.up_encoders": "conformer.up_blocks",
    "encoder.up_layer.conv": "conformer.upsample",
    f"{FRAME_EMBED}.0": "conformer.embed",
    f"{FRAME_EMBED}.1": "conformer.embed_norm",
    "encoder.after_norm": "conformer.final_norm",
    "encoder.pre_lookahead_layer": "pre_lookahead_layer",
    "encoder_proj": "output",
    "norm_mha": "norm",
    "norm_ff": "ff_norm",
    "self_attn.linear_out": "out",
    "feed_forward.w_1": "ff_in",
    "feed_forward.w_2": "ff_out",
}


def conformer_shapes(spec: ConformerSpec, channels: int) -> Shapes:
    dim = spec.dim
    shapes = layer("encoder.up_layer.conv", dim, dim, UPSAMPLING_TAPS) | layer("encoder.after_norm", dim)
    for embed in TOKEN_EMBED, FRAME_EMBED:
        shapes |= layer(f"{embed}.0", dim, dim) | layer(f"{embed}.1", dim)
    for block in _blocks(spec):
        for part in "q", "k", "v", "out":
            shapes |= layer(f"{block}.self_attn.linear_{part}", dim, dim)
        shapes[f"{block}.self_attn.linear_pos.weight"] = (dim, dim)
        shapes |= {f"{block}.self_attn.pos_bias_{part}": (spec.heads, dim // spec.heads) for part in "uv"}
        shapes |= layer(f"{block}.feed_forward.w_1", spec.ff_dim, dim) | layer(f"{block}.norm_mha", dim)
        shapes |= layer(f"{block}.feed_forward.w_2", dim, spec.ff_dim) | layer(f"{block}.norm_ff", dim)
    return shapes | layer("encoder_proj", channels, dim)


def conformer_weights(spec: ConformerSpec, stock: Weights) -> Weights:
    """`stock` with the weights above made into `Conformer`'s. What depends on a token alone joins the embedding."""
    own = {name: weight.float() for name, weight in stock.items()}
    linear, norm = ([own.pop(f"{TOKEN_EMBED}.{index}.{kind}") for kind in ("weight", "bias")] for index in (0, 1))
    embedded = F.linear(own[EMBEDDING], linear[0], linear[1])
    own[EMBEDDING] = F.layer_norm(embedded, (spec.dim,), norm[0], norm[1]) * math.sqrt(spec.dim)
    for block in _blocks(spec):
        attention = f"{block}.self_attn"
        q, k, v = (own.pop(f"{attention}.linear_{part}.weight") for part in "qkv")
        own[f"{block}.qqkv.weight"] = torch.cat([q, q, k, v])
        q, k, v = (own.pop(f"{attention}.linear_{part}.bias") for part in "qkv")
        for_keys, for_distances = (own.pop(f"{attention}.pos_bias_{part}").flatten() for part in "uv")
        own[f"{block}.qqkv.bias"] = torch.cat([q + for_distances, q + for_keys, k, v])
        own[f"{block}.distance.weight"] = own.pop(f"{attention}.linear_pos.weight") / math.sqrt(spec.dim // spec.heads)
    return renamed(own, _NAMES)


def _blocks(spec: ConformerSpec) -> list[str]:
    depths = {"encoders": spec.depth, "up_encoders": spec.up_depth}
    return [f"encoder.{name}.{index}" for name, depth in depths.items() for index in range(depth)]
