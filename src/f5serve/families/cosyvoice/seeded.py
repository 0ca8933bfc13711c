"""A model in the published layout with seeded random weights, for tests and for benchmarks that need no download.

The ONNX files and the tokenizer are stand-ins, with the interfaces of the real ones. Upstream can load the folder,
except that it fixes the width of CosyVoice 2's conformer at the published one.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from string import Template

import numpy as np
import torch

from f5serve.checkpoint.tensors import Weights
from f5serve.core.extras import needs_extra
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families.cosyvoice import checkpoint, locate
from f5serve.families.cosyvoice.clip import TOKENIZER_CHANNELS
from f5serve.families.cosyvoice.config import FlowSpec, read_config, read_decoder_spec
from f5serve.families.cosyvoice.stock_conformer import EMBEDDING, FRAME_EMBED, TOKEN_EMBED
from f5serve.families.cosyvoice.text import TAGS
from f5serve.families.cosyvoice.version import VERSIONS, Version
from f5serve.families.seeding import (
    COMMON_WORDS,
    draw,
    merged_tokens,
    rotary_frequencies,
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
    base_channels: int = 512
    cond_channels: int = 512
    # CosyVoice 3's flow
    lookahead_dim: int = 1_024
    dim: int = 1_024
    depth: int = 22
    heads: int = 16
    ff_mult: int = 2
    # CosyVoice 2's
    encoder_dim: int = 512
    encoder_depth: int = 6
    encoder_heads: int = 8
    encoder_ff_dim: int = 2_048
    unet_dim: int = 256
    unet_middle: int = 12
    unet_depth: int = 4
    unet_heads: int = 8


_SMALL = Size(pairs=3_000, text_rows=3_328, lm_dim=256, lm_depth=2, lm_heads=4, lm_ff_dim=256)
_SMALL = replace(_SMALL, base_channels=32, cond_channels=32, lookahead_dim=64, dim=256, depth=2, heads=2, ff_mult=1)
_SMALL = replace(_SMALL, encoder_dim=32, encoder_depth=2, encoder_heads=2, encoder_ff_dim=64)
SIZES = {"small": replace(_SMALL, unet_dim=128, unet_middle=1, unet_depth=1, unet_heads=2), "stock": Size()}
_BY_VERSION = {
    2: {"lm": "Qwen2LM", "causal": "", "fmax": "8000"},
    3: {"lm": "CosyVoice3LM", "causal": "Causal", "fmax": "null"},
}
_EMBEDDINGS = (checkpoint.TEXT_EMBEDDING, checkpoint.SPEECH_EMBEDDING, checkpoint.MARKERS, EMBEDDING)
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
    version: int = 3,
    seed: int = 0,
    tokens_per_text_token: float | None = 4,
    texts: Iterable[str] = (),
) -> Settings:
    """Fill `folder`, and return the settings that load it.

    With no `tokens_per_text_token`, the model stops at random. Each English word in `texts` is one token, as it would
    be for the real tokenizer. Other text has two or three characters a token.
    """
    check_choice("size", size, tuple(SIZES))
    check_choice("version", str(version), tuple(map(str, VERSIONS)))
    sizes, model, bits = SIZES[size], VERSIONS[version], np.random.PCG64(seed)
    (folder / locate.VOCAB).parent.mkdir(parents=True, exist_ok=True)
    _write_configs(folder, model, sizes, tokens_per_text_token)
    _write_tokenizer(folder, sizes.pairs, [model.system_prompt, COMMON_WORDS, *texts])
    config = read_config(folder / model.config, model)

    shapes = checkpoint.decoder_shapes(read_decoder_spec(folder / locate.DECODER_CONFIG, model))
    weights = draw(shapes, bits, embeddings=_EMBEDDINGS, head=checkpoint.HEAD)
    torch.save(weights | {checkpoint.TEXT_HEAD: weights[checkpoint.TEXT_EMBEDDING]}, folder / locate.LANGUAGE_MODEL)
    torch.save(_flow_weights(config.flow, bits), folder / locate.FLOW)
    torch.save(seeded_weights(config.hift, config.mel.channels, seed), folder / locate.VOCODER)

    places = 3 ** np.arange(8, dtype=np.float32)  # a code is eight digits, each -1, 0 or 1
    weight = uniform((len(places), TOKENIZER_CHANNELS, 4), 0.3, bits)
    bounds = {"zero": np.array([0], np.int32), "two": np.array([2], np.int32)}
    numbers = {"weight": weight, "places": places, "middle": np.asarray(places.sum())}
    write_onnx(folder / model.speech_tokenizer, _SPEECH_TOKENIZER, bounds | numbers)
    write_speaker_encoder(folder / SPEAKER_ENCODER, bits)
    return Settings(model=str(folder))


def _flow_weights(spec: FlowSpec, bits: np.random.PCG64) -> Weights:
    weights = draw(checkpoint.flow_shapes(spec), bits, embeddings=_EMBEDDINGS)
    if spec.conformer:
        for embed, kind in product((TOKEN_EMBED, FRAME_EMBED), ("weight", "bias")):
            weights[f"{embed}.1.{kind}"] /= math.sqrt(spec.conformer.dim)  # or its scale would drown the blocks
    else:
        weights[checkpoint.ESTIMATOR + ROTARY_FREQUENCIES] = rotary_frequencies(spec.estimator.head_dim)
    return weights


def _write_configs(folder: Path, version: Version, size: Size, ratio: float | None) -> None:
    parts = (Path(__file__).with_name(name) for name in ("seeded.yaml", f"seeded_flow{version.number}.yaml"))
    template = Template("\n".join(part.read_text(encoding="utf-8") for part in parts))
    values = vars(size) | _BY_VERSION[version.number] | {"version": version.number, "ratio": json.dumps(ratio)}
    (folder / version.config).write_text(template.substitute(values), encoding="utf-8")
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
    ranked = merged_tokens(size - len(alphabet), texts)
    merges = "".join(f"{token[:-1]} {token[-1]}\n" for token in ranked)
    (folder / locate.MERGES).write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    write_json(folder / locate.VOCAB, {token: index for index, token in enumerate([*alphabet, *ranked])})
    added = {str(size + index): {"content": tag, "special": True} for index, tag in enumerate(TAGS[:3])}
    write_json(folder / locate.TOKENIZER_CONFIG, {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})
