"""What cosyvoice3.yaml and the language model's config.json say. A key that is left out has its published value."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import faults_in, read_json, require
from f5serve.checkpoint.hyperyaml import TAG, HyperYaml
from f5serve.core.errors import InputError
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.dit import POSITION_GROUPS, DiTSpec
from f5serve.nn.mel import SlaneyMelSpec
from f5serve.nn.sampling import Sampling
from f5serve.vocoders.hift import HiFTSpec

CODES = 6_561  # of the speech tokenizer. The language model's other outputs follow them, and each is a stop
OUTPUTS = CODES + 200
START, TASK = CODES, CODES + 2  # outputs that are fed in to lay out a prompt
MEL = SlaneyMelSpec(24_000, 80, 1_920, 1_920, 480, 12_000)
FRAMES_PER_TOKEN = 2
_SAMPLER = "ras_sampling"


@dataclass(frozen=True)
class FlowSpec:
    dit: DiTSpec = DiTSpec(MEL.channels, 1_024, 22, 16, 64, 2_048, rotated=1, block=50)  # noqa: RUF009 (frozen)
    speaker_dim: int = 192
    lookahead: int = 3  # tokens
    lookahead_dim: int = 1_024
    guidance: float = 0.7


@dataclass(frozen=True)
class Config:
    flow: FlowSpec = FlowSpec()
    sampling: Sampling = Sampling(25, 0.8, 10, 1, range(CODES, OUTPUTS))  # noqa: RUF009
    hift: HiFTSpec = HiFTSpec()  # noqa: RUF009
    mel: SlaneyMelSpec = MEL
    tokens_per_text_token: float | None = None  # our own key. It fixes the length of a seeded model's speech


def read_config(path: Path) -> Config:
    document = HyperYaml(path)
    with faults_in(path):
        require({"sample_rate": document.get("sample_rate") or MEL.sample_rate}, {"sample_rate": MEL.sample_rate})
        require(document.section("llm"), {"speech_token_size": CODES})
        fixed = {"tokens_per_text_token": document.get("tokens_per_text_token")}
        return Config(
            _flow(document),
            _sampling(document.section("llm.sampling")),
            _hift(document),
            _mel(document.section("feat_extractor")),
            None if None in fixed.values() else _number(fixed, "tokens_per_text_token", 1.0, least=2),
        )


def read_decoder_spec(path: Path) -> DecoderSpec:
    """The speech tokens' rows follow the text's in one embedding."""
    given = read_json(path)
    with faults_in(path):
        supported = {"model_type": "qwen2", "hidden_act": "silu", "use_sliding_window": False, "rope_scaling": None}
        require(given, supported)
        if isinstance(rope := given.get("rope_parameters"), dict):  # as newer releases of transformers save it
            require(rope, {"rope_type": "default"})
            given |= rope
        text, dim = _number(given, "vocab_size", 151_936), _number(given, "hidden_size", 896)
        heads, kv_heads = _number(given, "num_attention_heads", 14), _number(given, "num_key_value_heads", 2)
        if heads % kv_heads:
            raise InputError(f"num_attention_heads is {heads}, which {kv_heads} key and value heads do not divide")
        return DecoderSpec(
            inputs=text + OUTPUTS,
            outputs=OUTPUTS,
            first_output=text,
            dim=dim,
            depth=_number(given, "num_hidden_layers", 24),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=_number(given, "head_dim", dim // heads),
            ff_dim=_number(given, "intermediate_size", 4_864),
            qkv_bias=True,
            head_bias=False,
            rope_base=_number(given, "rope_theta", 1e6),
            eps=_number(given, "rms_norm_eps", 1e-6, least=0),
        )


def _flow(document: HyperYaml) -> FlowSpec:
    stock, channels = FlowSpec(), MEL.channels
    flow, ahead, solver, dit = (
        document.section(f"flow{path}")
        for path in ("", ".pre_lookahead_layer", ".decoder.cfm_params.content", ".decoder.estimator")
    )
    lookahead = _number(flow, "pre_lookahead_len", stock.lookahead)
    require(flow, dict.fromkeys(("input_size", "output_size"), channels))
    require(flow, {"vocab_size": CODES, "token_mel_ratio": FRAMES_PER_TOKEN})
    require(ahead, {"pre_lookahead_len": lookahead})
    require(solver, {"solver": "euler", "t_scheduler": "cosine"})
    require(dit, dict.fromkeys(("mel_dim", "mu_dim", "spk_dim"), channels))
    dim, block = _number(dit, "dim", stock.dit.dim), _number(dit, "static_chunk_size", stock.dit.block)
    for key, value, unit in ("dim", dim, POSITION_GROUPS), ("static_chunk_size", block, FRAMES_PER_TOKEN):
        if value % unit:
            raise InputError(f"{key} is {value}, but must be a multiple of {unit}")
    spec = DiTSpec(
        channels,
        dim,
        depth=_number(dit, "depth", stock.dit.depth),
        heads=_number(dit, "heads", stock.dit.heads),
        head_dim=_number(dit, "dim_head", stock.dit.head_dim),
        ff_dim=int(dim * _number(dit, "ff_mult", stock.dit.ff_dim / stock.dit.dim)),
        rotated=stock.dit.rotated,
        long_skip=bool(dit.get("long_skip_connection")),
        block=block,
    )
    return FlowSpec(
        spec,
        _number(flow, "spk_embed_dim", stock.speaker_dim),
        lookahead,
        _number(ahead, "channels", stock.lookahead_dim),
        _number(solver, "inference_cfg_rate", stock.guidance, least=0),
    )


def _sampling(given: dict[str, Any]) -> Sampling:
    stock = Config.sampling
    require({"sampling": str(given.get(TAG, _SAMPLER)).rpartition(".")[2]}, {"sampling": _SAMPLER})
    window = _number(given, "win_size", stock.window)
    repeats = math.ceil(window * _number(given, "tau_r", stock.repeats / stock.window, least=0.001))
    top_k, top_p = _number(given, "top_k", stock.top_k), _number(given, "top_p", stock.top_p, least=0.001)
    return Sampling(top_k, top_p, window, repeats, stock.stops)


def _hift(document: HyperYaml) -> HiFTSpec:
    given = document.section("hift") | document.section("hift.istft_params") | document.section("hift.f0_predictor")
    return HiFTSpec(**{field.name: _tuples(given[field.name]) for field in fields(HiFTSpec) if field.name in given})


def _tuples(value: Any, depth: int = 2) -> Any:
    return tuple(_tuples(each, depth - 1) for each in value) if depth and isinstance(value, list) else value


def _mel(given: dict[str, Any]) -> SlaneyMelSpec:
    sizes = {"num_mels": MEL.channels, "n_fft": MEL.n_fft, "win_size": MEL.win_length, "hop_size": MEL.hop_length}
    require(given, sizes | {"sampling_rate": MEL.sample_rate, "fmin": 0, "center": False})
    return replace(MEL, fmax=_number(given, "fmax", MEL.fmax, least=1_000))


def _number(given: dict[str, Any], key: str, stock: float, least: float = 1) -> Any:
    """Whole if `stock` is."""
    value = stock if given.get(key) is None else given[key]
    if type(value) not in (int, type(stock)) or not least <= value < math.inf:
        kind = "a whole number" if isinstance(stock, int) else "a number"
        raise InputError(f"{key} is {value!r:.80}, but must be {kind} from {least:g} up")
    return type(stock)(value)
