"""Seeded random weights and stand-in files, for the families that have a language model."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.core.extras import needs_extra
from f5serve.families.speaker import SPEAKER_CHANNELS

with needs_extra("onnx", "Writing a seeded model"):
    import onnx
    import onnx.parser

_LOGIT_SPREAD = 4.0  # the nucleus then ends sometimes by its mass, and sometimes by its count
_LETTERS = "etaoinsrhldcumfpgwybvkxjqz"  # commonest first
COMMON_WORDS = (
    "the of and to in is that it was for on are as with his they at be this from have or by one had not but what all "
    "were when we there can an your which their said if do will each about how up out them then she many some so "
    "these would other into has more her two like him see time could no make than first been its who now people my "
    "over down only way use may long very after just where most know through back much before good our any same look "
    "think also around another come work three must because does even well such here take why things help again away"
)
_SPEAKER_ENCODER = """
<ir_version: 8, opset_import: ["" : 17]>
speaker (float[1, T, 80] input) => (float[1, 192] output) {
    hidden = MatMul(input, weight)
    waves = Cos(hidden)
    output = ReduceMean<axes = [1], keepdims = 0>(waves)
}
"""


def merged_tokens(count: int, texts: Iterable[str]) -> list[str]:
    """A stand-in tokenizer's tokens after the bytes, by rank: whole words, then runs of letters. Ġ stands for a space.

    Each is another token or a byte, and then a letter.
    """
    words = re.findall("[A-Za-z]+", " ".join(texts))
    whole = (f"Ġ{word}"[:end] for word in words for end in range(2, len(word) + 2))
    merged = list(dict.fromkeys(chain(whole, _runs())))[:count]
    # A word grows from its space first. What is left of it grows from a pair, and as far as it can.
    return sorted(merged, key=lambda token: 0 if token[0] == "Ġ" else 10 - len(token))


def _runs() -> Iterator[str]:
    for length, letters in (1, 26), (2, 26), (3, 26), (4, 16):
        for run in map("".join, product(_LETTERS[:letters], repeat=length)):
            yield from islice((f"Ġ{run}", run), length)


def write_speaker_encoder(path: Path, bits: np.random.PCG64) -> None:
    write_onnx(path, _SPEAKER_ENCODER, {"weight": uniform((SPEAKER_CHANNELS, 192), 0.1, bits)})


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def write_onnx(path: Path, graph: str, constants: dict[str, np.ndarray]) -> None:
    model = onnx.parser.parse_model(graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)


def draw(shapes: Shapes, bits: np.random.PCG64, *, embeddings: Collection[str] = (), head: str = "") -> Weights:
    """Scaled so that activations stay near 1 at any depth. `head` names a language model's."""
    weights = {}
    for name, shape in shapes.items():
        if len(shape) == 1:  # a bias, or a norm's gain
            values = uniform(shape, 0.1, bits) + np.float32(name.endswith("weight"))
        elif name in embeddings:
            values = uniform(shape, 1, bits)
        else:
            gain = _LOGIT_SPREAD if name == head else 1
            values = uniform(shape, gain / math.sqrt(math.prod(shape[1:])), bits)
        weights[name] = torch.from_numpy(values)
    return weights


def rotary_frequencies(head_dim: int) -> torch.Tensor:
    """Published checkpoints hold them, and their makers' loaders demand them."""
    return 1 / 10_000 ** (torch.arange(0, head_dim, 2) / head_dim)


def uniform(shape: tuple[int, ...], deviation: float, bits: np.random.PCG64) -> np.ndarray:
    """From the generator's raw bits, which no release of a library and no CPU changes."""
    count = math.prod(shape)
    whole = bits.random_raw(-(-count // 4)).view(np.int16)[:count].reshape(shape)
    return whole * np.float32(deviation * math.sqrt(3) / 2**15)
