"""The U-Net's weights under the names that CosyVoice 2 gives them, below `decoder.estimator.`."""

import torch

from f5serve.checkpoint.tensors import Shapes, Weights, layer, renamed
from f5serve.nn.flow import Network
from f5serve.nn.unet import TAPS, UNetSpec

_NAMES = {
    "time_mlp.linear_1": "time_in",
    "time_mlp.linear_2": "time_out",
    "down_blocks.0.2": "down.taps",
    "up_blocks.0.2": "up.taps",
    "final_block": "final",
    "final_proj": "output",
    "mlp.1": "time",
    "block1": "first",
    "block2": "second",
    "block.0": "taps",
    "block.2": "norm",
    "res_conv": "shortcut",
    "norm1": "norm",
    "attn1.to_out.0": "out",
    "norm3": "ff_norm",
    "ff.net.0.proj": "ff_in",
    "ff.net.2": "ff_out",
}


def estimator_shapes(spec: UNetSpec) -> Shapes:
    dim, time_dim = spec.dim, spec.time_dim
    shapes = layer("time_mlp.linear_1", time_dim, spec.stage_inputs[0]) | layer("time_mlp.linear_2", time_dim, time_dim)
    for stage, inputs in zip(_stages(spec), spec.stage_inputs, strict=True):
        shapes |= layer(f"{stage}.0.mlp.1", dim, time_dim) | layer(f"{stage}.0.res_conv", dim, inputs, 1)
        shapes |= _normed(f"{stage}.0.block1", dim, inputs) | _normed(f"{stage}.0.block2", dim, dim)
        for index in range(spec.depth):
            block = f"{stage}.1.{index}"
            shapes |= layer(f"{block}.norm1", dim) | layer(f"{block}.norm3", dim)
            shapes |= {f"{block}.attn1.to_{part}.weight": (spec.attention_dim, dim) for part in "qkv"}
            shapes |= layer(f"{block}.attn1.to_out.0", dim, spec.attention_dim)
            shapes |= layer(f"{block}.ff.net.0.proj", spec.ff_dim, dim) | layer(f"{block}.ff.net.2", dim, spec.ff_dim)
    shapes |= layer("down_blocks.0.2", dim, dim, TAPS) | layer("up_blocks.0.2", dim, dim, TAPS)
    return shapes | _normed("final_block", dim, dim) | layer("final_proj", spec.channels, dim, 1)


def unet_network(spec: UNetSpec, stock: Weights) -> Network:
    """From weights with the shapes above. A convolution of one tap becomes a linear layer."""
    rest = {name: weight.squeeze(2) if weight.ndim == 3 else weight for name, weight in stock.items()}
    own, names = {}, dict(_NAMES)
    for number, stage in enumerate(_stages(spec)):
        names |= {f"{stage}.0.": f"stages.{number}.", f"{stage}.1.": f"stages.{number}.blocks."}
        for index in range(spec.depth):
            parts = [rest.pop(f"{stage}.1.{index}.attn1.to_{part}.weight") for part in "qkv"]
            own[f"stages.{number}.blocks.{index}.qkv.weight"] = torch.cat(parts).float()
    return Network(spec, own | renamed(rest, names))


def _stages(spec: UNetSpec) -> list[str]:
    return ["down_blocks.0", *(f"mid_blocks.{index}" for index in range(spec.middle)), "up_blocks.0"]


def _normed(name: str, dim: int, inputs: int) -> Shapes:
    return layer(f"{name}.block.0", dim, inputs, TAPS) | layer(f"{name}.block.2", dim)
