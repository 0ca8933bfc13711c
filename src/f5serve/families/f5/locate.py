"""From a model's name, path or hub address to its files on this host."""

import logging
from dataclasses import dataclass
from pathlib import Path

from f5serve import demo
from f5serve.checkpoint import hub
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.core.logs import Once
from f5serve.core.settings import Settings
from f5serve.families.f5.config import read_config
from f5serve.families.f5.contents import holds_model, holds_vocoder, refuse_adapter
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec
from f5serve.families.f5.vocoders import (
    BIGVGAN,
    VOCOS,
    VocoderKind,
    is_named_for_bigvgan,
    kind_at,
    kind_for,
    kind_suggested,
)
from f5serve.streaming.model_info import F5_STOCK_MODELS, STOCK_MODELS

log = logging.getLogger(__name__)
log.addFilter(Once())

PUBLISHED = {
    "F5TTS_v1_Base": HubFile("SWivid/F5-TTS", "F5TTS_v1_Base/model_1250000.safetensors"),
    "F5TTS_Base": HubFile("SWivid/F5-TTS", "F5TTS_Base/model_1200000.safetensors"),
    "F5TTS_Base_bigvgan": HubFile("SWivid/F5-TTS", "F5TTS_Base_bigvgan/model_1250000.pt"),
    "E2TTS_Base": HubFile("SWivid/E2-TTS", "E2TTS_Base/model_1200000.safetensors"),
}
STOCK_VOCAB = PUBLISHED["F5TTS_v1_Base"].beside("vocab.txt")
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")
_ADAPTER_BYTES = 200 * 2**20  # less than a Small model takes in float16


@dataclass(frozen=True)
class WeightsFile:
    name: str
    weights: Path
    declared: ModelSpec | None  # what a stock name or a config says; the weights must agree with it
    declared_by: str
    vocoder: VocoderKind
    is_vocoder_assumed: bool


@dataclass(frozen=True)
class VocoderFiles:
    kind: VocoderKind
    weights: Path
    config: Path | None  # None where the weights are in the model's own file


def is_stock_or_demo(model: str) -> bool:
    return model in F5_STOCK_MODELS


def locate(settings: Settings) -> tuple[WeightsFile, Path, VocoderFiles]:
    """Find or download the weights, the vocabulary and the vocoder. A failure lists every file that is missing."""
    weights = _whole_model(settings.model)
    _declared(settings, weights)  # a faulty config shows before the long download
    if not _may_carry_vocoder(settings):
        hub.fetch([_vocab(settings, weights), *_vocoder(settings), weights])
    elif isinstance(weights, HubFile):
        hub.fetch([_vocab(settings, weights), weights], later=_vocoder(settings))
    vocab = locate_vocab(settings)
    return locate_weights(settings), vocab, locate_vocoder(settings)


def locate_vocab(settings: Settings) -> Path:
    return hub.fetch([_vocab(settings, _weights(settings.model))])[0]


def locate_tokenizer(settings: Settings) -> tuple[Path, str]:
    """The vocabulary and the tokenizer's name, which need no weights."""
    declared, _ = _declared(settings, _weights(settings.model))
    return locate_vocab(settings), settings.tokenizer or (declared or ModelSpec()).tokenizer


def locate_weights(settings: Settings) -> WeightsFile:
    source = _whole_model(settings.model)
    declared, declared_by = _declared(settings, source)
    [weights] = hub.fetch([source])
    refuse_adapter(weights)
    name = settings.model if is_stock_or_demo(settings.model) else f"{weights.absolute().parent.name}/{weights.name}"
    known = _known_vocoder(settings, source)
    if declared and known is VOCOS and not settings.vocoder and is_named_for_bigvgan(source):
        log.warning("%s is named for bigvgan, but with %s it gets vocos", name, declared_by)
    return WeightsFile(name, weights, declared, declared_by, known or VOCOS, known is None)


def vocoder_kind(settings: Settings) -> VocoderKind:
    return _known_vocoder(settings, _weights(settings.model)) or VOCOS


def _known_vocoder(settings: Settings, weights: Source) -> VocoderKind | None:
    """No weights show which mel they were trained on, so `--vocoder`, a config or the files around them must."""
    address, stated = settings.vocoder, _stated_vocoder(settings, weights)
    if stated and address and stated.is_at(address, ask_hub=True):  # one place may hold both kinds
        return stated
    return kind_at(address) or stated or kind_suggested(address, weights)


def _stated_vocoder(settings: Settings, weights: Source) -> VocoderKind | None:
    """A config that names no mel takes whichever it is offered."""
    one, other = (_given_spec(settings, weights, kind)[0] for kind in (VOCOS, BIGVGAN))
    return kind_for(one.mel) if one and one == other else None


def locate_vocoder(settings: Settings) -> VocoderFiles:
    if _may_carry_vocoder(settings):
        [model] = hub.fetch([_weights(settings.model)])
        if holds_vocoder(model):
            return VocoderFiles(VOCOS, model, None)
    config, weights = hub.fetch(_vocoder(settings))
    return VocoderFiles(vocoder_kind(settings), weights, config)


def _whole_model(model: str) -> Source:
    """An adapter is named as one before its config or its lack of a vocabulary is."""
    weights = _weights(model)
    if path := weights if isinstance(weights, Path) else weights.local():
        refuse_adapter(path)
    return weights


def _weights(model: str) -> Source:
    if model == "demo":
        return _weights_in(demo.CHECKPOINT_DIR)
    if model in PUBLISHED:
        return PUBLISHED[model]
    if model in STOCK_SPECS:
        folder = hub.models_dir() / model
        if not folder.is_dir():
            raise InputError(
                f"Upstream publishes no weights for {model}. Load your own with --model PATH --config {model}, "
                f"or put them and their vocab.txt in {folder}"
            )
        return _weights_in(folder)
    if model.startswith(hub.SCHEME):
        return HubFile.parse(model)
    path = Path(model).expanduser()
    if not (model and path.exists()):
        raise InputError(
            f"The model {model!r} is not a file, a folder, hf://org/repo/file or one of {', '.join(STOCK_MODELS)}"
        )
    return _weights_in(path) if path.is_dir() else path


def _weights_in(folder: Path) -> Path:
    found = sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in WEIGHT_SUFFIXES)
    if not any(map(holds_model, found)):  # an adapter's folder may also hold its optimiser's state
        for file in [*found, *folder.glob("adapter_model.bin")]:
            refuse_adapter(file)
    if not found:
        raise InputError(f"{folder} holds no checkpoint ({', '.join(WEIGHT_SUFFIXES)})")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"{folder} holds several checkpoints ({names}). Give --model the one to load")
    return found[0]


def _named_file(flag: str, address: str) -> Source:
    if address.startswith(hub.SCHEME):
        return HubFile.parse(address)
    path = Path(address).expanduser()
    if not path.is_file():
        raise InputError(f"{flag} names {address}, which is not a file")
    return path


def _beside(weights: Source, name: str) -> Source | None:
    """A file that comes with the weights: in their folder or, on the hub, at the top of their repository."""
    if isinstance(weights, HubFile):
        return hub.first_present([weights.beside(name), HubFile(weights.repo, name)], weights)
    return weights.parent / name if (weights.parent / name).is_file() else None


def _vocab(settings: Settings, weights: Source) -> Source:
    if settings.vocab:
        return _named_file("--vocab", settings.vocab)
    if isinstance(weights, HubFile) and weights in PUBLISHED.values():
        return weights.beside("vocab.txt") if weights == PUBLISHED["F5TTS_Base"] else STOCK_VOCAB
    vocab = _beside(weights, "vocab.txt") or _beside(weights, "checkpoints/vocab.txt")  # the second is IndicF5's
    if vocab is None:
        if isinstance(weights, HubFile) and not weights.local() and weights.is_smaller_than(_ADAPTER_BYTES):
            refuse_adapter(hub.fetch([weights])[0])
        raise InputError(
            f"There is no vocab.txt beside {weights}. Name the model's vocabulary with --vocab; "
            f"a fine-tune that kept the stock one takes --vocab {STOCK_VOCAB}"
        )
    return vocab


def _declared(settings: Settings, weights: Source) -> tuple[ModelSpec | None, str]:
    """The spec that the user's config or stock name gives, and which of them gave it."""
    named = _known_vocoder(settings, weights) or VOCOS
    spec, source = _given_spec(settings, weights, named)
    if spec and named.mel != spec.mel:
        raise InputError(
            f"{source} is for the mel of {kind_for(spec.mel).name}, but the vocoder {settings.vocoder} reads that of "
            f"{named.name}. A model speaks only through the vocoder whose mel it was trained on"
        )
    return spec, source


def _given_spec(settings: Settings, weights: Source, vocoder: VocoderKind) -> tuple[ModelSpec | None, str]:
    stock = next((name for name, file in PUBLISHED.items() if file == weights), settings.model)
    if stock in STOCK_SPECS and not settings.config:
        spec = STOCK_SPECS[stock]
        if settings.variant and spec.as_variant(settings.variant) != spec:
            raise InputError(f"{stock} is not a {settings.variant} model. Leave out --variant")
        return spec, stock
    if settings.config in STOCK_SPECS:
        return STOCK_SPECS[settings.config], settings.config
    config = _named_file("--config", settings.config) if settings.config else _beside(weights, "config.yaml")
    if config is not None:
        return read_config(hub.fetch([config])[0], vocoder), str(config)
    return None, "--variant"


def _vocoder(settings: Settings) -> list[Source]:
    weights = _weights(settings.model)
    known = _known_vocoder(settings, weights)
    if settings.vocoder and not known:
        log.warning(
            "The vocoder %s is taken for vocos, since its files do not show its kind. For bigvgan, it must hold %s, "
            "or the model's config must have mel_spec_type: bigvgan",
            settings.vocoder,
            BIGVGAN.weights,
        )
    return (known or VOCOS).files(settings.vocoder, weights)


def _may_carry_vocoder(settings: Settings) -> bool:
    """Whether the model's own file must be seen before the vocoder is known."""
    is_published = _weights(settings.model) in PUBLISHED.values()
    return not (settings.vocoder or is_published) and vocoder_kind(settings) is VOCOS
