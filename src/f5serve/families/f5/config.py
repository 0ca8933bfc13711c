"""Upstream's YAML config of a model."""

from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import faults_in, read_yaml, require, section
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice, check_range
from f5serve.core.settings import TOKENIZERS
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.f5.vocoders import KINDS, VOCOS, VocoderKind, kind_for
from f5serve.nn.mel import MelSpec
from f5serve.nn.unett import SKIPS
from f5serve.vocoders.vocos import MEL

# What upstream's backbones take for a key that a config leaves out. A text_dim of None is the mel's width.
_ARCH_DEFAULTS: dict[str, Any] = {
    "dim": None,
    "depth": 8,
    "heads": 8,
    "dim_head": 64,
    "ff_mult": 4,
    "text_dim": None,
    "conv_layers": 0,
    "pe_attn_head": None,
    "text_mask_padding": True,
    "qk_norm": None,
}
_OF_A_BACKBONE: dict[str, dict[str, Any]] = {
    "DiT": {"text_embedding_average_upsampling": False, "long_skip_connection": False},
    "UNetT": {"skip_connect_type": "concat"},
}
_ARCH_WITHOUT_EFFECT = {"dropout", "attn_backend", "attn_mask_enabled", "checkpoint_activations"}
_SWITCHES = ("text_mask_padding", "text_embedding_average_upsampling", "long_skip_connection")
# Upstream prepares the data of a "custom" vocabulary as it does for "pinyin".
_TOKENIZERS = {name: name for name in TOKENIZERS} | {"custom": "pinyin"}

_MEL_SECTION = {
    "target_sample_rate": MEL.sample_rate,
    "n_mel_channels": MEL.channels,
    "hop_length": MEL.hop_length,
    "win_length": MEL.win_length,
    "n_fft": MEL.n_fft,
}


def read_config(path: Path, vocoder: VocoderKind = VOCOS) -> ModelSpec:
    """A training config, or just a DiT's `arch` mapping, which is how community models are described.

    One that names no mel has that of `vocoder`.
    """
    document = read_yaml(path)
    with faults_in(f"the config {path}"):
        model: dict[str, Any] = {"arch": document} if "dim" in document else section(document, "model")
        check_choice("backbone", backbone := model.get("backbone", "DiT"), tuple(_OF_A_BACKBONE))
        require(mel := section(model, "mel_spec") if "mel_spec" in model else {}, _MEL_SECTION)
        check_choice("mel_spec_type", kind := mel.get("mel_spec_type", vocoder.name), tuple(KINDS))
        tokenizer = model.get("tokenizer", "pinyin")
        check_choice("tokenizer", tokenizer, tuple(_TOKENIZERS))
        return _spec(section(model, "arch"), backbone, _TOKENIZERS[tokenizer], KINDS[kind].mel)


def config_document(spec: ModelSpec) -> dict[str, Any]:
    """The inverse of `read_config`. Its `arch` holds the arguments of upstream's backbone."""
    arch = {
        "dim": spec.dim,
        "depth": spec.depth,
        "heads": spec.heads,
        "dim_head": spec.head_dim,
        "ff_mult": spec.ff_dim / spec.dim,
        "text_dim": spec.text_dim,
        "conv_layers": spec.text_layers,
        "pe_attn_head": spec.rotated_heads,
        "text_mask_padding": spec.text_masking,
        "text_embedding_average_upsampling": spec.text_upsampling,
        "qk_norm": "rms_norm" if spec.qk_norm else None,
        "long_skip_connection": spec.long_skip,
        "skip_connect_type": spec.skip,
    }
    arch = {key: arch[key] for key in _ARCH_DEFAULTS | _OF_A_BACKBONE[spec.backbone]}
    mel = _MEL_SECTION | {"mel_spec_type": kind_for(spec.mel).name}
    return {"model": {"backbone": spec.backbone, "tokenizer": spec.tokenizer, "arch": arch, "mel_spec": mel}}


def _spec(given: dict[str, Any], backbone: str, tokenizer: str, mel: MelSpec) -> ModelSpec:
    if unknown := given.keys() - _ARCH_DEFAULTS.keys() - _OF_A_BACKBONE[backbone].keys() - _ARCH_WITHOUT_EFFECT:
        raise InputError(f"arch has unknown keys: {', '.join(sorted(map(str, unknown)))}")
    arch = _ARCH_DEFAULTS | _OF_A_BACKBONE["DiT"] | _OF_A_BACKBONE["UNetT"] | given
    arch["text_dim"] = arch["text_dim"] or MEL.channels
    for key in ("dim", "depth", "heads", "dim_head", "text_dim", "conv_layers"):
        check_range(key, arch[key], (0 if key == "conv_layers" else 1, 65_536), whole=True)
    check_range("ff_mult", arch["ff_mult"], (0, 64))
    if arch["pe_attn_head"] is not None:
        check_range("pe_attn_head", arch["pe_attn_head"], (1, arch["heads"]), whole=True)
    if arch["qk_norm"] is not None:
        check_choice("qk_norm", arch["qk_norm"], ("rms_norm",))
    check_choice("skip_connect_type", skip := arch["skip_connect_type"] or "none", SKIPS)  # "none" is read as null
    for key in _SWITCHES:
        if not isinstance(arch[key], bool):
            raise InputError(f"{key} must be true or false, not {arch[key]!r:.40}")
    if arch["text_embedding_average_upsampling"] and not arch["text_mask_padding"]:
        raise InputError("text_embedding_average_upsampling needs text_mask_padding")
    return ModelSpec(
        dim=arch["dim"],
        depth=arch["depth"],
        heads=arch["heads"],
        head_dim=arch["dim_head"],
        ff_dim=int(arch["dim"] * arch["ff_mult"]),
        text_dim=arch["text_dim"],
        text_layers=arch["conv_layers"],
        rotated_heads=arch["pe_attn_head"],
        text_masking=arch["text_mask_padding"],
        text_upsampling=arch["text_embedding_average_upsampling"],
        qk_norm=arch["qk_norm"] is not None,
        long_skip=arch["long_skip_connection"],
        tokenizer=tokenizer,
        mel=mel,
        backbone=backbone,
        skip=skip,
    )
