"""A checkpoint as upstream saves it: checked against its config and vocabulary, and renamed for our own modules."""

import logging
import re
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.checkpoint.tensors import Shapes, Weights, dimension
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.contents import VOCODER, bare, weight_sets
from f5serve.families.f5.locate import WeightsFile, locate_vocab, locate_weights
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.f5.vocabulary import Vocabulary, read_tokens
from f5serve.families.stock_dit import (
    CONVOLUTIONS,
    INPUT_WEIGHT,
    ROTARY_FREQUENCIES,
    dit_network,
    time_shapes,
    trunk_shapes,
)
from f5serve.families.stock_unett import unett_network, unett_shapes
from f5serve.families.text_encoder.spec import EMBEDDING, TEXT, text_shapes, text_weights
from f5serve.nn.flow import Network
from f5serve.nn.unett import UNetTSpec

log = logging.getLogger(__name__)

_NOT_WEIGHTS = re.compile(r"(initted|step|mel_spec\..*)$")
# Each backbone's list of blocks, and the names of a block's attention and feed-forward.
_BLOCKS = {"DiT": ("transformer_blocks", "attn", "ff"), "UNetT": ("layers", "2", "4")}
_SIZES = ("dim", "depth", "heads", "ff_dim", "text_dim", "text_layers", "qk_norm", "long_skip")


class Checkpoint:
    """Quick to open at any size, since the file is only mapped. It keeps no weights: each method maps it again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.file = file = locate_weights(settings)
        self.name, self._version = file.name, _version(file.weights)
        weights, self._choice = _choose_weights(file.weights, settings.weights)
        with faults_in(file.weights):
            spec = _spec(weights, file, settings.variant)
        if file.declared is None and settings.variant is None and spec.backbone == "DiT":
            raise InputError(variant_question(file.weights))
        self.spec = replace(spec, tokenizer=settings.tokenizer or spec.tokenizer)
        variant = f"{spec.variant}, " if file.declared else ""  # otherwise it is the user's, or is being measured
        sizes = f"{variant if spec.backbone == 'DiT' else 'E2-TTS, '}{spec.dim} wide and {spec.depth} deep"
        doubt = " (assumed: if it was trained for bigvgan, pass --vocoder bigvgan)" if file.is_vocoder_assumed else ""
        log_once(logging.INFO, f"Model {file.name}: {sizes}, vocoder {file.vocoder.name}{doubt}, {self._choice}")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Found only now, since a converter needs none."""
        tokens = read_tokens(locate_vocab(self._settings), self.file.weights, self.spec.vocab_size)
        return Vocabulary(tokens, self.spec.tokenizer)

    @cached_property
    def fingerprint(self) -> str:
        """Stored chunks are found by it, so its parts, and the words of the choice, must never change."""
        return digest_of(file_digest(self._path()), self._choice, self.spec.identity, list(self.vocabulary.tokens))

    def stock_weights(self) -> Weights:
        """Under the names of upstream's backbone, in the file's own dtypes."""
        weights, _ = _choose_weights(self._path(), self._settings.weights)
        weights.pop(ROTARY_FREQUENCIES, None)
        return weights

    def network(self) -> Network:
        stock = self.stock_weights()
        tensors.check_finite(stock, self.name)  # the small text encoder's too, so that no engine is built in vain
        spec, trunk = self.spec.network, {name: weight for name, weight in stock.items() if not name.startswith(TEXT)}
        return unett_network(spec, trunk) if isinstance(spec, UNetTSpec) else dit_network(spec, trunk, CONVOLUTIONS)

    def text_encoder_weights(self) -> Weights:
        """Float32 on the CPU, under the names of `TextEncoder`."""
        return text_weights(self.spec.text, self.stock_weights(), self.name)

    def _path(self) -> Path:
        """A run in training overwrites its last checkpoint, and parts of two versions would not make one model."""
        if _version(self.file.weights) != self._version:
            raise InputError(f"{self.file.weights} changed while it was being loaded. Try again, or load a copy of it")
        return self.file.weights


def stock_shapes(spec: ModelSpec) -> Shapes:
    text, network, conditions = text_shapes(spec.text), spec.network, spec.mel.channels + spec.text_dim
    first = {EMBEDDING: text[EMBEDDING]} | time_shapes(network)  # seeded weights are drawn in this order
    if isinstance(network, UNetTSpec):
        return first | text | unett_shapes(network, conditions)
    return first | text | trunk_shapes(network, conditions, CONVOLUTIONS)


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


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _choose_weights(path: Path, wanted: str) -> tuple[Weights, str]:
    """The set of weights asked for, under bare names, and which set that is in words."""
    sets = weight_sets(tensors.read_file(path))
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
    return tensors.only_tensors({n: value for n, value in named.items() if not _NOT_WEIGHTS.match(n)}, path), choice


def _spec(weights: Weights, file: WeightsFile, variant: str | None) -> ModelSpec:
    """The weights show all but the variant, upsampling, tokenizer and mel. They lose their rotary frequencies."""
    backbone = _backbone(weights)
    spec = file.declared or ModelSpec(backbone=backbone, mel=file.vocoder.mel)
    if backbone != spec.backbone:
        raise InputError(f"the backbone is {backbone}, but {file.declared_by} has {spec.backbone}")
    blocks, attention, feed_forward = _BLOCKS[backbone]
    if (frequencies := weights.pop(ROTARY_FREQUENCIES, None)) is not None and frequencies.numel():
        spec = replace(spec, head_dim=2 * frequencies.numel())
    spec = replace(
        spec,
        dim=dimension(weights, INPUT_WEIGHT),
        depth=tensors.count_blocks(weights, blocks),
        heads=dimension(weights, f"{blocks}.0.{attention}.to_q.weight") // spec.head_dim,
        ff_dim=dimension(weights, f"{blocks}.0.{feed_forward}.ff.0.0.weight"),
        text_dim=dimension(weights, EMBEDDING, 1),
        text_layers=tensors.count_blocks(weights, "text_embed.text_blocks"),
        vocab_size=dimension(weights, EMBEDDING) - 1,
        qk_norm=any(name.endswith(("q_norm.weight", "k_norm.weight")) for name in weights),
        long_skip="long_skip_connection.weight" in weights,
    )
    if backbone == "UNetT":
        _check_skips(weights, spec, file)
        if variant and (spec.as_variant(variant) != spec if file.declared else variant != "v0"):
            raise InputError(f"it is an E2-TTS model, and --variant {variant} is for F5-TTS. Leave out --variant")
    tensors.check_layout(weights, stock_shapes(spec))
    if file.declared is None:
        return spec.as_variant(variant or "v0")  # all of upstream's configs for a UNetT have v0's switches
    for size in _SIZES:
        if (found := getattr(spec, size)) != (declared := getattr(file.declared, size)):
            missing = sorted(stock_shapes(file.declared).keys() - weights.keys())
            lacks = f" ({missing[0]} is missing)" if missing else ""
            raise InputError(f"{size} is {found}, but {file.declared_by} has {declared}{lacks}")
    if variant is not None and spec.as_variant(variant) != spec:
        log_once(logging.WARNING, f"--variant {variant} overrides {file.declared_by}, which says otherwise")
        return spec.as_variant(variant)
    return spec


def _backbone(weights: Weights) -> str:
    if any(name.startswith("audio_embed.") for name in weights):
        raise InputError("the backbone is MMDiT, and only DiT and UNetT are supported")
    return "UNetT" if any(name.startswith("layers.") for name in weights) else "DiT"


def _check_skips(weights: Weights, spec: ModelSpec, file: WeightsFile) -> None:
    if spec.depth % 2:
        raise InputError(f"the UNetT has {spec.depth} blocks, and must have an even number")
    if file.declared is None and f"layers.{spec.depth - 1}.0.weight" not in weights:
        raise InputError(
            "the UNetT's skips have no weights, so only its config can say whether skip_connect_type is add or none. "
            "Pass --config with the YAML that it was trained with"
        )
