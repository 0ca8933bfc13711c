"""A checkpoint as upstream saves it, read and checked against its config and vocabulary."""

import logging
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.checkpoint.tensors import Weights, check_layout, only_tensors, read_file
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.contents import VOCODER, bare, weight_sets
from f5serve.families.f5.layout import SIZES, stock_shapes, with_sizes_of
from f5serve.families.f5.locate import WeightsFile, locate_model
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.f5.tokens import read_tokens
from f5serve.families.f5.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_NOT_WEIGHTS = re.compile(r"(initted|step|mel_spec\..*)$")
_ROTARY_FREQUENCIES = "rotary_embed.inv_freq"


@dataclass(frozen=True)
class StockModel:
    name: str
    spec: ModelSpec
    vocabulary: Vocabulary = field(repr=False)
    weights: Weights = field(repr=False)  # under the names of upstream's DiT, in the file's own dtypes
    fingerprint: str  # differs whenever the sound could


def read_stock_model(settings: Settings) -> StockModel:
    """Quick at any size, since the weights are mapped and not read."""
    files = locate_model(settings)
    spec, weights, choice = read_stock_weights(files, settings)
    tokens = read_tokens(files, spec.vocab_size)
    fingerprint = digest_of(file_digest(files.weights), choice, spec, tokens)
    return StockModel(files.name, spec, Vocabulary(tokens, spec.tokenizer), weights, fingerprint)


def read_stock_weights(file: WeightsFile, settings: Settings) -> tuple[ModelSpec, Weights, str]:
    """The last says in words which of the file's sets of weights these are."""
    weights, choice = _choose_weights(file.weights, settings.weights)
    try:
        spec = _spec(weights, file, settings.variant)
    except InputError as error:
        raise InputError(f"In {file.weights}, {error}") from None
    if file.declared is None and settings.variant is None:
        raise InputError(variant_question(file.weights))
    spec = replace(spec, tokenizer=settings.tokenizer or spec.tokenizer)
    variant = f"{spec.variant}, " if file.declared else ""  # otherwise it is the user's, or is being measured
    log_once(logging.INFO, f"Model {file.name}: {variant}{spec.dim} wide and {spec.depth} deep, {choice}")
    return spec, weights, choice


def variant_question(weights: Path) -> str:
    return (
        f"Is {weights} a v0 or a v1 model? Both load equally well, and the wrong one speaks gibberish. "
        "Pass --variant v0 for a fine-tune of F5TTS_Base, as most community models are, --variant v1 for one of "
        "F5TTS_v1_Base, or --config with the YAML that it was trained with"
    )


@lru_cache(maxsize=8)
def log_once(level: int, message: str) -> None:
    """A start reads the model several times."""
    log.log(level, message)


def _choose_weights(path: Path, wanted: str) -> tuple[Weights, str]:
    """The set of weights asked for, under bare names, and which set that is in words."""
    sets = weight_sets(read_file(path))
    if len(sets) == 2:
        state, choice = (sets[0], "EMA weights") if wanted == "ema" else (sets[1], "raw weights")
    else:
        state = sets[0]
        # Upstream's pruning files either set under the EMA's key, so only the names tell which it kept.
        is_ema = any(str(name).startswith("ema_model.") for name in state)
        if is_ema and wanted == "raw":
            raise InputError(f"{path} holds only EMA weights, so --weights raw cannot apply")
        choice = "EMA weights" if is_ema else "its only set of weights"
    named = {bare(name): value for name, value in state.items() if not bare(name).startswith(VOCODER)}
    return only_tensors({name: value for name, value in named.items() if not _NOT_WEIGHTS.match(name)}, path), choice


def _spec(weights: Weights, files: WeightsFile, variant: str | None) -> ModelSpec:
    """Takes the rotary frequencies out of `weights`, since they are computed and not learnt."""
    spec = files.declared or ModelSpec()
    if (frequencies := weights.pop(_ROTARY_FREQUENCIES, None)) is not None and frequencies.numel():
        spec = replace(spec, head_dim=2 * frequencies.numel())
    spec = with_sizes_of(weights, spec)
    check_layout(weights, stock_shapes(spec))
    if files.declared is None:
        return spec.as_variant(str(variant))
    for size in SIZES:
        if (found := getattr(spec, size)) != (declared := getattr(files.declared, size)):
            missing = sorted(stock_shapes(files.declared).keys() - weights.keys())
            lacks = f" ({missing[0]} is missing)" if missing else ""
            raise InputError(f"{size} is {found}, but {files.declared_by} has {declared}{lacks}")
    if variant is not None and spec.as_variant(variant) != spec:
        log_once(logging.WARNING, f"--variant {variant} overrides {files.declared_by}, which says otherwise")
        return spec.as_variant(variant)
    return spec
