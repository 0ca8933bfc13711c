"""A model of any size with seeded random weights, for tests and for benchmarks that need no download.

Upstream starts its modulation and output layers at zero, so a fresh model answers zeros and passes any comparison.
Here every parameter is random, and scaled so that activations stay near 1 at any depth.
"""

import json
import math
from dataclasses import replace
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.core.settings import Settings
from f5serve.families.f5.checkpoint import EMBEDDING, ROTARY_FREQUENCIES, stock_shapes
from f5serve.families.f5.config import config_document
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec
from f5serve.families.f5.vocoders import BIGVGAN, kind_for
from f5serve.vocoders.bigvgan import BigVGANSpec
from f5serve.vocoders.bigvgan.seeded import SMALL, seeded_weights
from f5serve.vocoders.vocos import VocosSpec


def write_seeded_model(
    folder: Path,
    spec: ModelSpec,
    vocos_spec: VocosSpec = VocosSpec(),  # noqa: B008 (frozen)
    seed: int = 0,
    bigvgan_spec: BigVGANSpec = BigVGANSpec(),  # noqa: B008
) -> Settings:
    """Fill `folder` in the stock layout, with the vocoder for the spec's mel, and return the settings that load it."""
    generator = torch.Generator().manual_seed(seed)
    kind = kind_for(spec.mel)
    (vocoder := folder / kind.name).mkdir(parents=True, exist_ok=True)

    weights = _draw(stock_shapes(spec), generator)
    weights[ROTARY_FREQUENCIES] = 1 / 10_000 ** (torch.arange(0, spec.head_dim, 2) / spec.head_dim)
    save_file({f"ema_model.transformer.{name}": value for name, value in weights.items()}, folder / "model.safetensors")
    (folder / "config.yaml").write_text(yaml.safe_dump(config_document(spec)), encoding="utf-8")
    # No text ever yields the tokens that follow printable ASCII.
    tokens = [chr(32 + index) if index < 95 else f"<{index}>" for index in range(spec.vocab_size)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")

    if kind is BIGVGAN:
        config = json.dumps(bigvgan_spec.stock_config(), indent=4)
        torch.save({"generator": seeded_weights(bigvgan_spec, seed)}, vocoder / kind.weights)
    else:
        config = yaml.safe_dump(vocos_spec.stock_config())
        torch.save(_draw(vocos_spec.stock_shapes(), generator), vocoder / kind.weights)
    (vocoder / kind.config).write_text(config, encoding="utf-8")
    return Settings(model=str(folder))


def write_small_model(folder: Path, name: str) -> Settings:
    """With the switches of the stock model of that name, and so small that a request is quick on a CPU."""
    stock = STOCK_SPECS[name]
    spec = replace(stock, dim=128, depth=2, heads=2, ff_dim=128, text_dim=32, text_layers=min(stock.text_layers, 1))
    return write_seeded_model(folder, spec, VocosSpec(dim=32, ff_dim=64, depth=1), bigvgan_spec=SMALL)


def _draw(shapes: Shapes, generator: torch.Generator) -> Weights:
    return {
        name: torch.empty(shape).normal_(*_mean_and_spread(name, shape), generator=generator)
        for name, shape in shapes.items()
    }


def _mean_and_spread(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if name == EMBEDDING:
        return 0, 1
    if name.endswith("gamma"):
        return 0, 0.3
    if name.endswith(("bias", "beta")):
        return 0, 0.1
    if len(shape) == 1:  # a norm's gain
        return 1, 0.1
    return 0, 1 / math.sqrt(math.prod(shape[1:]))
