"""A model in the published layout with seeded random weights, for tests and for benchmarks that need no download.

The ONNX files and the tokenizer are stand-ins, with the interfaces of the real ones. Upstream can load the folder.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

import numpy as np
import torch

from f5serve.core.extras import needs_extra
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families.cosyvoice import checkpoint, locate
from f5serve.families.cosyvoice.clip import TOKENIZER_CHANNELS
from f5serve.families.cosyvoice.config import read_config, read_decoder_spec
from f5serve.families.cosyvoice.text import SYSTEM_PROMPT, TAGS
from f5serve.families.seeding import (
    COMMON_WORDS,
    draw,
    merged_tokens,
    uniform,
    write_json,
    write_onnx,
    write_speaker_encoder,
)
from f5serve.families.speaker import SPEAKER_ENCODER
from f5serve.families.stock_dit import ROTARY_FREQUENCIES
from f5serve.vocoders.hift import seeded_weights

with needs_extra("server", "Writing a seeded model"):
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
_EMBEDDINGS = (checkpoint.TEXT_EMBEDDING, checkpoint.SPEECH_EMBEDDING, "input_embedding.weight")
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

    shapes = checkpoint.decoder_shapes(read_decoder_spec(folder / locate.DECODER_CONFIG))
    weights = draw(shapes, bits, embeddings=_EMBEDDINGS, head=checkpoint.HEAD)
    torch.save(weights | {checkpoint.TEXT_HEAD: weights[checkpoint.TEXT_EMBEDDING]}, folder / locate.LANGUAGE_MODEL)
    weights, width = draw(checkpoint.flow_shapes(config.flow), bits, embeddings=_EMBEDDINGS), config.flow.dit.head_dim
    weights[checkpoint.DIT + ROTARY_FREQUENCIES] = 1 / 10_000 ** (torch.arange(0, width, 2) / width)
    torch.save(weights, folder / locate.FLOW)
    torch.save(seeded_weights(config.hift, config.mel.channels, seed), folder / locate.VOCODER)

    places = 3 ** np.arange(8, dtype=np.float32)  # a code is eight digits, each -1, 0 or 1
    weight = uniform((len(places), TOKENIZER_CHANNELS, 4), 0.3, bits)
    bounds = {"zero": np.array([0], np.int32), "two": np.array([2], np.int32)}
    numbers = {"weight": weight, "places": places, "middle": np.asarray(places.sum())}
    write_onnx(folder / locate.SPEECH_TOKENIZER, _SPEECH_TOKENIZER, bounds | numbers)
    write_speaker_encoder(folder / SPEAKER_ENCODER, bits)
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
    write_json(folder / locate.DECODER_CONFIG, decoder)


def _write_tokenizer(folder: Path, size: int, texts: Iterable[str]) -> None:
    alphabet = sorted(ByteLevel.alphabet())
    ranked = merged_tokens(size - len(alphabet), [SYSTEM_PROMPT, COMMON_WORDS, *texts])
    merges = "".join(f"{token[:-1]} {token[-1]}\n" for token in ranked)
    (folder / locate.MERGES).write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    write_json(folder / locate.VOCAB, {token: index for index, token in enumerate([*alphabet, *ranked])})
    added = {str(size + index): {"content": tag, "special": True} for index, tag in enumerate(TAGS[:3])}
    write_json(folder / locate.TOKENIZER_CONFIG, {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})
