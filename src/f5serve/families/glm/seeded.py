"""A model in the published layout with seeded random weights, for tests and for benchmarks that need no download.

The speaker encoder and the text tokenizer are stand-ins, with the interfaces of the real ones.
"""

import json
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file

from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families import seeding
from f5serve.families.glm import checkpoint, locate, tokenizer
from f5serve.families.glm.checkpoint import LLAMA_EMBEDDING, FlowSpec, published
from f5serve.families.glm.config import FLOW_SWITCHES, LLAMA, MEL
from f5serve.families.glm.speech_tokenizer import CHANNELS, CODES, POOLED, POSITIONS, WhisperSpec
from f5serve.families.glm.text import PHONEMES
from f5serve.families.stock_dit import ROTARY_FREQUENCIES
from f5serve.families.text_encoder.spec import EMBEDDING
from f5serve.nn.decoder import DecoderSpec
from f5serve.vocoders.hift import HiFTSpec, seeded_weights


class Size(NamedTuple):
    ranks: int  # tokens before the added ones
    llama: DecoderSpec
    flow: FlowSpec
    whisper: WhisperSpec
    hift: HiFTSpec


SIZES = {
    "small": Size(
        3_000,
        replace(LLAMA, inputs=36_096, first_output=3_300, dim=256, depth=2, heads=2, kv_heads=1, ff_dim=256),
        FlowSpec(dim=256, depth=2, token_dim=32, rows=CODES + 1),
        WhisperSpec(dim=32, depth=2, heads=2, ff_dim=64),
        HiFTSpec(base_channels=32, cond_channels=32, causal=False),
    ),
    "stock": Size(59_246, LLAMA, FlowSpec(), WhisperSpec(), HiFTSpec(causal=False)),
}
_STOP_GAIN = 2.5  # or the stop would be as rare as any one speech token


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
    for name in locate.FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    stop = _write_tokenizer(folder, sizes.ranks, sizes.llama.first_output, texts)
    _write_llama(folder, sizes.llama, stop, bits)
    _write_flow(folder, sizes.flow, tokens_per_text_token, bits)
    _write_whisper(folder, sizes.whisper, bits)
    seeding.write_speaker_encoder(folder / locate.SPEAKER, bits)
    torch.save(seeded_weights(sizes.hift, MEL.channels, seed), folder / locate.VOCODER)
    return Settings(model=str(folder))


def _write_tokenizer(folder: Path, count: int, first_audio: int, texts: Iterable[str]) -> int:
    """The result is the stop's id."""
    merged = seeding.merged_tokens(count - 256, [seeding.COMMON_WORDS, *map(str.lower, texts)])
    tokens = [bytes([byte]) for byte in range(256)] + [token.replace("Ġ", " ").encode() for token in merged]
    (folder / locate.RANKS).write_bytes(b"".join(b"%b %d\n" % (b64encode(each), at) for at, each in enumerate(tokens)))
    names = dict(enumerate([tokenizer.STOP, tokenizer.BEGIN_OF_AUDIO, *PHONEMES], count + 1))
    names |= {count: tokenizer.END_OF_TEXT} | {first_audio + at: tokenizer.AUDIO.format(at) for at in range(CODES)}
    added = {str(at): {"content": name, "special": True} for at, name in sorted(names.items())}
    seeding.write_json(folder / locate.TOKENIZER_CONFIG, {"added_tokens_decoder": added})
    return count + 1


def _write_llama(folder: Path, spec: DecoderSpec, stop: int, bits: np.random.PCG64) -> None:
    sizes = {"vocab_size": spec.inputs, "hidden_size": spec.dim, "intermediate_size": spec.ff_dim}
    sizes |= {"num_hidden_layers": spec.depth, "num_attention_heads": spec.heads, "num_key_value_heads": spec.kv_heads}
    switches = {"model_type": "llama", "tie_word_embeddings": True, "rms_norm_eps": 1e-5, "rope_theta": spec.rope_base}
    seeding.write_json(folder / locate.DECODER_CONFIG, switches | sizes)
    shapes = checkpoint.llama_shapes(spec, tied=True)
    places = {name: locate.STOCK_SHARDS[2 * at // len(shapes)] for at, name in enumerate(shapes)}
    for shard in locate.STOCK_SHARDS:
        own = {name: shape for name, shape in shapes.items() if places[name] == shard}
        weights = seeding.draw(own, bits, head=LLAMA_EMBEDDING)
        if LLAMA_EMBEDDING in weights:
            weights[LLAMA_EMBEDDING][stop] *= _STOP_GAIN
            weights["model.norm.weight"][::5] *= -1  # or a tied head would always favour the last token
        save_file(weights, folder / shard, {"format": "pt"})
    index = {"metadata": {}, "weight_map": {name: Path(shard).name for name, shard in places.items()}}
    seeding.write_json(folder / locate.INDEX, index)


def _write_flow(folder: Path, spec: FlowSpec, ratio: float | None, bits: np.random.PCG64) -> None:
    switches = "".join(f"  {key}: {value}\n" for key, value in FLOW_SWITCHES.items())
    document = f"tokens_per_text_token: {json.dumps(ratio)}\nflow: !new:flow.flow.Flow\n{switches}"
    (folder / locate.CONFIG).write_text(document, encoding="utf-8")
    weights = seeding.draw(spec.shapes(), bits, embeddings=[EMBEDDING])
    for name, weight in weights.items():
        if ".grn." in name:
            weight *= 0.3 * weight.numel() ** 0.5
        elif name.endswith("linear.weight"):  # a modulation. The speaker's length is 1, so its values are small
            weight[:, spec.dim :] *= 8
    weights[ROTARY_FREQUENCIES] = seeding.rotary_frequencies(checkpoint.HEAD_DIM)
    torch.save({"model": {published(name): weight for name, weight in weights.items()}}, folder / locate.FLOW)


def _write_whisper(folder: Path, spec: WhisperSpec, bits: np.random.PCG64) -> None:
    sizes = {"d_model": spec.dim, "encoder_attention_heads": spec.heads, "encoder_ffn_dim": spec.ff_dim}
    sizes |= dict.fromkeys(("encoder_layers", "pooling_position", "quantize_position"), spec.depth)
    sizes |= {"num_mel_bins": CHANNELS, "pooling_kernel_size": POOLED, "quantize_vocab_size": CODES}
    seeding.write_json(folder / locate.SPEECH_CONFIG, {"model_type": "whisper", "pooling_type": "avg"} | sizes)
    unused = {"embed_positions2.weight": (POSITIONS // POOLED, spec.dim)}  # upstream's loader demands it
    weights = seeding.draw(spec.shapes() | unused, bits, embeddings=["embed_positions.weight", "codebook.weight"])
    save_file({checkpoint.WHISPER + name: each for name, each in weights.items()}, folder / locate.SPEECH_TOKENIZER)
