"""What cosyvoice3.yaml and the language model's config.json say. A key that is left out has its published value."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import faults_in, number, require
from f5serve.checkpoint.hyperyaml import TAG, HyperYaml
from f5serve.core.errors import InputError
from f5serve.families import stock_decoder
from f5serve.families.token_family import FRAMES_PER_TOKEN
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.dit import POSITION_GROUPS, DiTSpec
from f5serve.nn.mel import SlaneyMelSpec
from f5serve.nn.sampling import Sampling
from f5serve.vocoders.hift import HiFTSpec

CODES = 6_561  # of the speech tokenizer. The language model's other outputs follow them, and each is a stop
OUTPUTS = CODES + 200
START, TASK = CODES, CODES + 2  # outputs that are fed in to lay out a prompt
MEL = SlaneyMelSpec(24_000, 80, 1_920, 1_920, 480, 12_000)
_SAMPLER = "ras_sampling"
_QWEN = DecoderSpec(151_936, 151_936, 0, 896, 24, 14, 2, 64, 4_864, True, False, 1e6, 1e-6)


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
            None if None in fixed.values() else number(fixed, "tokens_per_text_token", 1.0, least=2),
        )


def read_decoder_spec(path: Path) -> DecoderSpec:
    """The speech tokens' rows follow the text's in one embedding."""
    spec = stock_decoder.read_decoder_spec(path, "qwen2", _QWEN)
    return replace(spec, inputs=spec.inputs + OUTPUTS, outputs=OUTPUTS, first_output=spec.inputs)


def _flow(document: HyperYaml) -> FlowSpec:
    stock, channels = FlowSpec(), MEL.channels
    flow, ahead, solver, dit = (
        document.section(f"flow{path}")
        for path in ("", ".pre_lookahead_layer", ".decoder.cfm_params.content", ".decoder.estimator")
    )
    lookahead = number(flow, "pre_lookahead_len", stock.lookahead)
    require(flow, dict.fromkeys(("input_size", "output_size"), channels))
    require(flow, {"vocab_size": CODES, "token_mel_ratio": FRAMES_PER_TOKEN})
    require(ahead, {"pre_lookahead_len": lookahead})
    require(solver, {"solver": "euler", "t_scheduler": "cosine"})
    require(dit, dict.fromkeys(("mel_dim", "mu_dim", "spk_dim"), channels))
    dim, block = number(dit, "dim", stock.dit.dim), number(dit, "static_chunk_size", stock.dit.block)
    for key, value, unit in ("dim", dim, POSITION_GROUPS), ("static_chunk_size", block, FRAMES_PER_TOKEN):
        if value % unit:
            raise InputError(f"{key} is {value}, but must be a multiple of {unit}")
    spec = DiTSpec(
        channels,
        dim,
        depth=number(dit, "depth", stock.dit.depth),
        heads=number(dit, "heads", stock.dit.heads),
        head_dim=number(dit, "dim_head", stock.dit.head_dim),
        ff_dim=int(dim * number(dit, "ff_mult", stock.dit.ff_dim / stock.dit.dim)),
        rotated=stock.dit.rotated,
        long_skip=bool(dit.get("long_skip_connection")),
        block=block,
    )
    return FlowSpec(
        spec,
        number(flow, "spk_embed_dim", stock.speaker_dim),
        lookahead,
        number(ahead, "channels", stock.lookahead_dim),
        number(solver, "inference_cfg_rate", stock.guidance, least=0),
    )


def _sampling(given: dict[str, Any]) -> Sampling:
    stock = Config.sampling
    require({"sampling": str(given.get(TAG, _SAMPLER)).rpartition(".")[2]}, {"sampling": _SAMPLER})
    window = number(given, "win_size", stock.window)
    repeats = math.ceil(window * number(given, "tau_r", stock.repeats / stock.window, least=0.001))
    top_k, top_p = number(given, "top_k", stock.top_k), number(given, "top_p", stock.top_p, least=0.001)
    return Sampling(top_k, top_p, window, repeats, stock.stops)


def _hift(document: HyperYaml) -> HiFTSpec:
    given = document.section("hift") | document.section("hift.istft_params") | document.section("hift.f0_predictor")
    return HiFTSpec(**{field.name: _tuples(given[field.name]) for field in fields(HiFTSpec) if field.name in given})


def _tuples(value: Any, depth: int = 2) -> Any:
    return tuple(_tuples(each, depth - 1) for each in value) if depth and isinstance(value, list) else value


def _mel(given: dict[str, Any]) -> SlaneyMelSpec:
    sizes = {"num_mels": MEL.channels, "n_fft": MEL.n_fft, "win_size": MEL.win_length, "hop_size": MEL.hop_length}
    require(given, sizes | {"sampling_rate": MEL.sample_rate, "fmin": 0, "center": False})
    return replace(MEL, fmax=number(given, "fmax", MEL.fmax, least=1_000))
