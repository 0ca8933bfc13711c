"""The demo voice, edited to have the extremes that published checkpoints are reported to have. Each still speaks.

`write_flow_variant` makes the same edits to a seeded CosyVoice model.
"""

import shutil
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from f5serve import demo
from f5serve.checkpoint.tensors import count_blocks
from f5serve.core.settings import Settings

HEAD = slice(64)
CHANNELS = [3, 70, 141, 200]


def scale_rows(weights, layer, rows, factor):
    for kind in ("weight", "bias"):
        weights[f"{layer}.{kind}"][rows] *= factor


def hard_heads(weights, blocks=(0, 1, 3, 5, 8)):
    """Scores reach several hundred thousand, so rounding can change which key wins."""
    for block in blocks:
        for layer in ("to_q", "to_k"):
            scale_rows(weights, f"transformer_blocks.{block}.attn.{layer}", HEAD, 200)


def wide_values(weights, block=6, channels=CHANNELS):
    """The same function, with values that pass float16's range."""
    scale_rows(weights, f"transformer_blocks.{block}.attn.to_v", channels, 2**17)
    weights[f"transformer_blocks.{block}.attn.to_out.0.weight"][:, channels] /= 2**17


def outliers(weights):
    """The same function, with four channels of every normalised frame 64 times the rest."""
    dim = weights["proj_out.weight"].shape[1]
    for block in (f"transformer_blocks.{index}" for index in range(count_blocks(weights, "transformer_blocks"))):
        for first in (0, 3 * dim):
            shifts, scales = ([first + offset + channel for channel in CHANNELS] for offset in (0, dim))
            scale_rows(weights, f"{block}.attn_norm.linear", shifts + scales, 64)
            weights[f"{block}.attn_norm.linear.bias"][scales] += 63  # since it is 1 + scale that multiplies
        for layer in ("attn.to_q", "attn.to_k", "attn.to_v", "ff.ff.0.0"):
            weights[f"{block}.{layer}.weight"][:, CHANNELS] /= 64


VARIANTS = {
    "demo": lambda weights: None,
    "hard heads": hard_heads,
    "three hard heads": partial(hard_heads, blocks=(0, 3, 8)),
    "wide values": wide_values,
    "outliers": outliers,
}


def write_variant(name, folder):
    """Settings for the variant, saved in float32 in the stock layout."""
    shutil.copytree(demo.CHECKPOINT_DIR, folder, dirs_exist_ok=True)
    prefix, file = "ema_model.transformer.", folder / "model.safetensors"
    weights = {key.removeprefix(prefix): value.float().clone() for key, value in load_file(file).items()}
    VARIANTS[name](weights)
    file.unlink()
    save_file({prefix + key: value for key, value in weights.items()}, file)
    return Settings(model=str(folder), chunk_seconds=demo.CHUNK_SECONDS)


def network_variant(name, network):
    """The same edit to a network in memory, which is left as it is. The edit works on views under the stock names."""
    weights = {key: value.clone() for key, value in network.weights.items()}
    views = {"proj_out.weight": weights["output.weight"]}
    for index, kind in product(range(network.spec.depth), ("weight", "bias")):
        layers = dict(
            zip(("attn.to_q", "attn.to_k", "attn.to_v"), weights[f"blocks.{index}.qkv.{kind}"].chunk(3), strict=True)
        )
        for stock, ours in ("attn_norm.linear", "modulation"), ("attn.to_out.0", "out"), ("ff.ff.0.0", "ff_in"):
            layers[stock] = weights[f"blocks.{index}.{ours}.{kind}"]
        views |= {f"transformer_blocks.{index}.{layer}.{kind}": view for layer, view in layers.items()}
    VARIANTS[name](views)
    return replace(network, weights=weights)


FLOW_VARIANTS = {  # they fit a model of any depth
    "hard heads": partial(hard_heads, blocks=(0, 1)),
    "wide values": partial(wide_values, block=1, channels=CHANNELS[:2]),
    "outliers": outliers,
}


def write_flow_variant(name, settings, folder):
    """Settings for a variant of the seeded CosyVoice model of `settings`. Its other files are links to that one's."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in Path(settings.model).absolute().iterdir():
        if file.name != "flow.pt":
            (folder / file.name).symlink_to(file)
    weights = torch.load(Path(settings.model, "flow.pt"))
    FLOW_VARIANTS[name]({key.removeprefix("decoder.estimator."): value for key, value in weights.items()})
    torch.save(weights, folder / "flow.pt")
    return replace(settings, model=str(folder))
