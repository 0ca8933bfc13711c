"""A model in the published layout with seeded random weights, for tests and for benchmarks that need no download.

The ONNX files and the tokenizer are stand-ins, with the interfaces of the real ones. Upstream can load the folder.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import torch

from f5serve.checkpoint.tensors import Shapes, Weights
from f5serve.core.extras import needs_extra
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families.cosyvoice import checkpoint, locate
from f5serve.families.cosyvoice.clip import SPEAKER_CHANNELS, TOKENIZER_CHANNELS
from f5serve.families.cosyvoice.config import read_config, read_decoder_spec
from f5serve.families.cosyvoice.text import SYSTEM_PROMPT, TAGS
from f5serve.families.stock_dit import ROTARY_FREQUENCIES
from f5serve.vocoders.hift import seeded_weights

with needs_extra("onnx", "Writing a seeded CosyVoice model"):
    import onnx
    import onnx.parser
    from tokenizers.pre_tokenizers import ByteLevel


@dataclass(frozen=True)
class Size:
    """The defaults are the published model's."""

    pairs: int = 151_643  # tokens before the tags
    text_rows: int = 151_936
    lm_dim: int = 896
    lm_depth: int = 24
    lm_heads: int = 14
    lm_ff_dim: int = 4_864
    lookahead_dim: int = 1_024
    dim: int = 1_024
    depth: int = 22
    heads: int = 16
    ff_mult: int = 2
    base_channels: int = 512
    cond_channels: int = 512


_SMALL_DECODER = replace(Size(), pairs=3_000, text_rows=3_328, lm_dim=256, lm_depth=2, lm_heads=4, lm_ff_dim=256)
SIZES = {
    "small": replace(
        _SMALL_DECODER, lookahead_dim=64, dim=256, depth=2, heads=2, ff_mult=1, base_channels=32, cond_channels=32
    ),
    "stock": Size(),
}
_LOGIT_SPREAD = 4.0  # the nucleus then ends sometimes by its mass, and sometimes by its count
_LETTERS = "etaoinsrhldcumfpgwybvkxjqz"  # commonest first
_COMMON_WORDS = (
    "the of and to in is that it was for on are as with his they at be this from have or by one had not but what all "
    "were when we there can an your which their said if do will each about how up out them then she many some so "
    "these would other into has more her two like him see time could no make than first been its who now people my "
    "over down only way use may long very after just where most know through back much before good our any same look "
    "think also around another come work three must because does even well such here take why things help again away"
)
_SPEECH_TOKENIZER = """
<ir_version: 8, opset_import: ["" : 17]>
tokenizer (float[1, 128, T] feats, int32[1] feats_length) => (int32[1, N] indices) {
    heard = Slice(feats, zero, feats_length, two)
    hidden = Conv<strides = [4], pads = [0, 3]>(heard, weight)
    bounded = Sin(hidden)
    digits = Round(bounded)
    centred = MatMul(places, digits)
    codes = Add(centred, middle)
    indices = Cast<to = 6>(codes)
}
"""
_SPEAKER_ENCODER = """
<ir_version: 8, opset_import: ["" : 17]>
speaker (float[1, T, 80] input) => (float[1, 192] output) {
    hidden = MatMul(input, weight)
    waves = Cos(hidden)
    output = ReduceMean<axes = [1], keepdims = 0>(waves)
}
"""


def write_seeded_model(
    folder: Path,
    size: str = "small",
    *,
    seed: int = 0,
    tokens_per_text_token: float | None = 4,
    texts: Iterable[str] = (),
) -> Settings:
    """Fill `folder`, and return the settings that load it.

    With no `tokens_per_text_token`, the model stops at random. Each English word in `texts` is one token, as it would
    be for the real tokenizer. Other text has two or three characters a token.
    """
    check_choice("size", size, tuple(SIZES))
    sizes, bits = SIZES[size], np.random.PCG64(seed)
    (folder / locate.VOCAB).parent.mkdir(parents=True, exist_ok=True)
    _write_configs(folder, sizes, tokens_per_text_token)
    _write_tokenizer(folder, sizes.pairs, texts)
    config = read_config(folder / locate.CONFIG)

    weights = _draw(checkpoint.decoder_shapes(read_decoder_spec(folder / locate.DECODER_CONFIG)), bits)
    torch.save(weights | {checkpoint.TEXT_HEAD: weights[checkpoint.TEXT_EMBEDDING]}, folder / locate.LANGUAGE_MODEL)
    weights, width = _draw(checkpoint.flow_shapes(config.flow), bits), config.flow.dit.head_dim
    weights[checkpoint.DIT + ROTARY_FREQUENCIES] = 1 / 10_000 ** (torch.arange(0, width, 2) / width)
    torch.save(weights, folder / locate.FLOW)
    torch.save(seeded_weights(config.hift, config.mel.channels, seed), folder / locate.VOCODER)

    places = 3 ** np.arange(8, dtype=np.float32)  # a code is eight digits, each -1, 0 or 1
    weight = _uniform((len(places), TOKENIZER_CHANNELS, 4), 0.3, bits)
    bounds = {"zero": np.array([0], np.int32), "two": np.array([2], np.int32)}
    numbers = {"weight": weight, "places": places, "middle": np.asarray(places.sum())}
    _write_onnx(folder / locate.SPEECH_TOKENIZER, _SPEECH_TOKENIZER, bounds | numbers)
    weight = _uniform((SPEAKER_CHANNELS, config.flow.speaker_dim), 0.1, bits)
    _write_onnx(folder / locate.SPEAKER_ENCODER, _SPEAKER_ENCODER, {"weight": weight})
    return Settings(model=str(folder))


def _write_configs(folder: Path, size: Size, ratio: float | None) -> None:
    template = Template(Path(__file__).with_name("seeded.yaml").read_text(encoding="utf-8"))
    (folder / locate.CONFIG).write_text(template.substitute(vars(size), ratio=json.dumps(ratio)), encoding="utf-8")
    decoder = {
        "model_type": "qwen2",
        "vocab_size": size.text_rows,
        "hidden_size": size.lm_dim,
        "num_hidden_layers": size.lm_depth,
        "num_attention_heads": size.lm_heads,
        "num_key_value_heads": 2,
        "intermediate_size": size.lm_ff_dim,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
    }
    _write_json(folder / locate.DECODER_CONFIG, decoder)


def _write_tokenizer(folder: Path, size: int, texts: Iterable[str]) -> None:
    """Every byte, then whole words, then runs of letters until it is full. Ġ stands for a space."""
    words = re.findall("[A-Za-z]+", " ".join([SYSTEM_PROMPT, _COMMON_WORDS, *texts]))
    whole = (f"Ġ{word}"[:end] for word in words for end in range(2, len(word) + 2))
    alphabet, merged = sorted(ByteLevel.alphabet()), dict[str, None]()
    for token in chain(whole, _runs()):
        if len(alphabet) + len(merged) < size:
            merged[token] = None
    # A word grows from its space first. What is left of it grows from a pair, and as far as it can.
    ranked = sorted(merged, key=lambda token: 0 if token[0] == "Ġ" else 10 - len(token))
    merges = "".join(f"{token[:-1]} {token[-1]}\n" for token in ranked)
    (folder / locate.MERGES).write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    _write_json(folder / locate.VOCAB, {token: index for index, token in enumerate([*alphabet, *ranked])})
    added = {str(size + index): {"content": tag, "special": True} for index, tag in enumerate(TAGS[:3])}
    _write_json(folder / locate.TOKENIZER_CONFIG, {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})


def _runs() -> Iterator[str]:
    for length, letters in (1, 26), (2, 26), (3, 26), (4, 16):
        for run in map("".join, product(_LETTERS[:letters], repeat=length)):
            yield from islice((f"Ġ{run}", run), length)


def _write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def _write_onnx(path: Path, graph: str, constants: dict[str, np.ndarray]) -> None:
    model = onnx.parser.parse_model(graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)


def _draw(shapes: Shapes, bits: np.random.PCG64) -> Weights:
    """Scaled so that activations stay near 1 at any depth."""
    weights = {}
    for name, shape in shapes.items():
        if len(shape) == 1:  # a bias, or a norm's gain
            values = _uniform(shape, 0.1, bits) + np.float32(name.endswith("weight"))
        elif name.endswith(("embedding.weight", checkpoint.TEXT_EMBEDDING)):
            values = _uniform(shape, 1, bits)
        else:
            gain = _LOGIT_SPREAD if name == checkpoint.HEAD else 1
            values = _uniform(shape, gain / math.sqrt(math.prod(shape[1:])), bits)
        weights[name] = torch.from_numpy(values)
    return weights


def _uniform(shape: tuple[int, ...], deviation: float, bits: np.random.PCG64) -> np.ndarray:
    """From the generator's raw bits, which no release of a library and no CPU changes."""
    count = math.prod(shape)
    whole = bits.random_raw(-(-count // 4)).view(np.int16)[:count].reshape(shape)
    return whole * np.float32(deviation * math.sqrt(3) / 2**15)
