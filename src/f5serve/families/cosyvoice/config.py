"""What the model's YAML and the language model's config.json say. A key that is left out has its published value."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import faults_in, number, require, unquoted
from f5serve.checkpoint.hyperyaml import TAG, HyperYaml
from f5serve.core.errors import InputError
from f5serve.families import stock_decoder
from f5serve.families.cosyvoice.version import CODES, V2, Version
from f5serve.families.token_family import FRAMES_PER_TOKEN, read_fixed_ratio
from f5serve.nn.conformer import ConformerSpec
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.dit import POSITION_GROUPS, DiTSpec
from f5serve.nn.mel import SlaneyMelSpec
from f5serve.nn.sampling import Sampling
from f5serve.nn.unet import UNetSpec
from f5serve.vocoders.hift import HiFTSpec

MEL = SlaneyMelSpec(24_000, 80, 1_920, 1_920, 480, 12_000)
_SAMPLER = "ras_sampling"
_QWEN = DecoderSpec(
    inputs=151_936,
    outputs=CODES,
    first_output=0,
    dim=896,
    depth=24,
    heads=14,
    kv_heads=2,
    head_dim=64,
    ff_dim=4_864,
    qkv_bias=True,
    head_bias=False,
    rope_base=1e6,
    eps=1e-6,
)
_DIT = DiTSpec(MEL.channels, 1_024, 22, 16, 64, 2_048, rotated=1, block=50)
GUIDANCE = 0.7


@dataclass(frozen=True)
class FlowSpec:
    estimator: DiTSpec | UNetSpec
    conformer: ConformerSpec | None  # CosyVoice 3 has none
    speaker_dim: int
    lookahead: int  # tokens
    lookahead_dim: int
    guidance: float

    @property
    def token_dim(self) -> int:
        return self.conformer.dim if self.conformer else MEL.channels


@dataclass(frozen=True)
class Config:
    flow: FlowSpec
    sampling: Sampling
    hift: HiFTSpec
    mel: SlaneyMelSpec
    tokens_per_text_token: float | None


def read_config(path: Path, version: Version) -> Config:
    document, is_second = HyperYaml(path), version.number == V2.number
    with faults_in(path):
        require({"sample_rate": document.get("sample_rate") or MEL.sample_rate}, {"sample_rate": MEL.sample_rate})
        require(document.section("llm"), {"speech_token_size": CODES})
        return Config(
            _flow(document, has_conformer=is_second),
            _sampling(document.section("llm.sampling"), range(CODES, version.outputs)),
            _hift(document, causal=not is_second),
            _mel({"fmax": 8_000 if is_second else None} | document.section("feat_extractor")),
            read_fixed_ratio(document),
        )


def read_decoder_spec(path: Path, version: Version) -> DecoderSpec:
    """The speech tokens' rows follow the text's in one embedding, and then any that only lay out a prompt."""
    spec = stock_decoder.read_decoder_spec(path, "qwen2", _QWEN)
    inputs, has_bias = spec.inputs + max(version.outputs, version.task + 1), version.number == V2.number
    return replace(spec, inputs=inputs, outputs=version.outputs, first_output=spec.inputs, head_bias=has_bias)


def _flow(document: HyperYaml, *, has_conformer: bool) -> FlowSpec:
    front = "encoder" if has_conformer else "pre_lookahead_layer"
    flow, encoder, solver, estimator = (
        document.section(f"flow{path}")
        for path in ("", f".{front}", ".decoder.cfm_params.content", ".decoder.estimator")
    )
    require(flow, {"output_size": MEL.channels, "vocab_size": CODES, "token_mel_ratio": FRAMES_PER_TOKEN})
    require(solver, {"solver": "euler", "t_scheduler": "cosine"})
    conformer = _conformer(encoder) if has_conformer else None
    spec = FlowSpec(
        _unet(estimator, conformer) if conformer else _dit(estimator),
        conformer,
        number(flow, "spk_embed_dim", 192),
        number(flow, "pre_lookahead_len", 3),
        conformer.dim if conformer else number(encoder, "channels", 1_024),
        number(solver, "inference_cfg_rate", GUIDANCE, least=0),
    )
    require(flow, {"input_size": spec.token_dim})
    require(encoder, {"pre_lookahead_len": spec.lookahead})
    return spec


def _dit(given: dict[str, Any]) -> DiTSpec:
    require(given, dict.fromkeys(("mel_dim", "mu_dim", "spk_dim"), MEL.channels))
    dim = _multiple(given, "dim", _DIT.dim, POSITION_GROUPS)
    return replace(
        _DIT,
        dim=dim,
        depth=number(given, "depth", _DIT.depth),
        heads=number(given, "heads", _DIT.heads),
        head_dim=number(given, "dim_head", _DIT.head_dim),
        ff_dim=int(dim * number(given, "ff_mult", _DIT.ff_dim / _DIT.dim)),
        long_skip=bool(given.get("long_skip_connection")),
        block=_multiple(given, "static_chunk_size", _DIT.block, FRAMES_PER_TOKEN),
    )


def _conformer(given: dict[str, Any]) -> ConformerSpec:
    stock, heads = ConformerSpec(), number(given, "attention_heads", ConformerSpec.heads)
    dim = _multiple(given, "output_size", stock.dim, 2 * heads)
    require(given, {"input_size": dim, "input_layer": "linear", "activation_type": "swish"})
    require(given, {"pos_enc_layer_type": "rel_pos_espnet", "selfattention_layer_type": "rel_selfattn"})
    require(given, {"normalize_before": True, "key_bias": True, "use_cnn_module": False, "macaron_style": False})
    return ConformerSpec(
        dim,
        heads,
        ff_dim=number(given, "linear_units", stock.ff_dim),
        depth=number(given, "num_blocks", stock.depth),
        block=number(given, "static_chunk_size", stock.block),
    )


def _unet(given: dict[str, Any], conformer: ConformerSpec) -> UNetSpec:
    stock = UNetSpec()
    require(given, {"in_channels": 4 * MEL.channels, "out_channels": MEL.channels, "act_fn": "gelu", "causal": True})
    widths = given.get("channels", [stock.dim])
    if not (isinstance(widths, list) and len(widths) == 1):
        raise InputError(f"channels is {widths!r:.80}, but must be a list of one width, like [{stock.dim}]")
    return UNetSpec(
        MEL.channels,
        dim=number({"channels": unquoted(widths[0])}, "channels", stock.dim),
        middle=number(given, "num_mid_blocks", stock.middle),
        depth=number(given, "n_blocks", stock.depth),
        heads=number(given, "num_heads", stock.heads),
        head_dim=number(given, "attention_head_dim", stock.head_dim),
        # A hop must end where a block of the conformer does, or the next would change its conditions.
        block=_multiple(given, "static_chunk_size", stock.block, FRAMES_PER_TOKEN * conformer.block),
    )


def _multiple(given: dict[str, Any], key: str, stock: int, unit: int) -> int:
    if (value := number(given, key, stock)) % unit:
        raise InputError(f"{key} is {value}, but must be a multiple of {unit}")
    return int(value)


def _sampling(given: dict[str, Any], stops: range) -> Sampling:
    require({"sampling": str(given.get(TAG, _SAMPLER)).rpartition(".")[2]}, {"sampling": _SAMPLER})
    window = number(given, "win_size", 10)
    repeats = math.ceil(window * number(given, "tau_r", 0.1, least=0.001))
    return Sampling(number(given, "top_k", 25), number(given, "top_p", 0.8, least=0.001), window, repeats, stops)


def _hift(document: HyperYaml, *, causal: bool) -> HiFTSpec:
    given = document.section("hift") | document.section("hift.istft_params") | document.section("hift.f0_predictor")
    given["causal"] = causal
    return HiFTSpec(**{field.name: _tuples(given[field.name]) for field in fields(HiFTSpec) if field.name in given})


def _tuples(value: Any, depth: int = 2) -> Any:
    return tuple(_tuples(each, depth - 1) for each in value) if depth and isinstance(value, list) else value


def _mel(given: dict[str, Any]) -> SlaneyMelSpec:
    sizes = {"num_mels": MEL.channels, "n_fft": MEL.n_fft, "win_size": MEL.win_length, "hop_size": MEL.hop_length}
    require(given, sizes | {"sampling_rate": MEL.sample_rate, "fmin": 0, "center": False})
    return replace(MEL, fmax=number(given, "fmax", MEL.fmax, least=1_000))
