"""A model of any size with seeded random weights, for tests and for benchmarks that need no download.

Upstream starts its modulation and output layers at zero, so a fresh model answers zeros and passes any comparison.
Here every parameter is random, and scaled so that activations stay near 1 at any depth.
"""

import math
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.core.settings import Settings
from f5serve.families.f5.checkpoint import EMBEDDING, ROTARY_FREQUENCIES, stock_shapes
from f5serve.families.f5.config import config_document
from f5serve.families.f5.spec import ModelSpec
from f5serve.vocoders.vocos import VocosSpec


def write_seeded_model(
    folder: Path,
    spec: ModelSpec,
    vocos_spec: VocosSpec = VocosSpec(),  # noqa: B008 (frozen)
    seed: int = 0,
) -> Settings:
    """Fill `folder` in the stock layout, and return the settings that load it."""
    generator = torch.Generator().manual_seed(seed)
    (folder / "vocos").mkdir(parents=True, exist_ok=True)

    weights = _draw(stock_shapes(spec), generator)
    weights[ROTARY_FREQUENCIES] = 1 / 10_000 ** (torch.arange(0, spec.head_dim, 2) / spec.head_dim)
    save_file({f"ema_model.transformer.{name}": value for name, value in weights.items()}, folder / "model.safetensors")
    (folder / "config.yaml").write_text(yaml.safe_dump(config_document(spec)), encoding="utf-8")
    # No text ever yields the tokens that follow printable ASCII.
    tokens = [chr(32 + index) if index < 95 else f"<{index}>" for index in range(spec.vocab_size)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")

    torch.save(_draw(vocos_spec.stock_shapes(), generator), folder / "vocos/pytorch_model.bin")
    (folder / "vocos/config.yaml").write_text(yaml.safe_dump(vocos_spec.stock_config()), encoding="utf-8")
    return Settings(model=str(folder))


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
