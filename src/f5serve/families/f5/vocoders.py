"""The two vocoders that these models are trained for. Each has a mel of its own, and is no use with the other's."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.families.f5.contents import holds_vocoder
from f5serve.nn.mel import MelSpec
from f5serve.vocoders import bigvgan, vocos

# Upstream publishes its BigVGAN model under such a name, and its trainer gives one to the folder of a run.
_NAMED_FOR_BIGVGAN = re.compile(r"(F5|E2)TTS_(v1_)?(Base|Small)_bigvgan", re.IGNORECASE)


@dataclass(frozen=True)
class VocoderKind:
    name: str  # as upstream's configs have it, and of a folder beside a model's weights
    mel: MelSpec
    lost_frames: int
    stock: str
    config: str
    weights: str

    def files(self, address: str | None, model: Source) -> list[Source]:
        """Its config and weights: those at `address`, else those in the model's folder, else the stock ones."""
        if not address or _is_name(address):
            own = isinstance(model, Path) and model.with_name(self.name)
            address = str(own) if own and own.is_dir() else self.stock
        files = [_file_at(address, name) for name in (self.config, self.weights)]
        if not all(isinstance(file, HubFile) or file.is_file() for file in files):
            fault = f"The vocoder {address} must be a folder that holds {self.config} and {self.weights}"
            if (other := _by_config(address)) and other is not self:
                fault += f". If its {other.config} is that of {other.name}, it lacks {other.weights}"
            raise InputError(fault)
        return files

    def is_at(self, address: str, *, ask_hub: bool) -> bool:
        """Whether `--vocoder` names this kind, or a place that holds its weights. Nothing is downloaded."""
        if _is_name(address) or address.rstrip("/") in (kind.stock for kind in KINDS.values()):
            return address.rstrip("/") in (self.name, self.stock)
        if isinstance(file := _file_at(address, self.weights), Path):
            return file.is_file()
        return bool(file.local()) or (ask_hub and file.is_smaller_than(sys.maxsize))  # it has a size if it is there


VOCOS = VocoderKind(
    "vocos", vocos.MEL, vocos.Vocos.lost_frames, "hf://charactr/vocos-mel-24khz", "config.yaml", "pytorch_model.bin"
)
BIGVGAN = VocoderKind(
    "bigvgan",
    bigvgan.MEL,
    bigvgan.BigVGAN.lost_frames,
    "hf://nvidia/bigvgan_v2_24khz_100band_256x",
    "config.json",
    "bigvgan_generator.pt",
)
KINDS = {kind.name: kind for kind in (VOCOS, BIGVGAN)}


def kind_for(mel: MelSpec) -> VocoderKind:
    return BIGVGAN if mel == BIGVGAN.mel else VOCOS


def kind_at(address: str | None) -> VocoderKind | None:
    """What `--vocoder` names, if only one kind is there. A restart finds its copy, and does not ask the hub."""
    for ask_hub in (False, True):
        if found := [kind for kind in KINDS.values() if address and kind.is_at(address, ask_hub=ask_hub)]:
            return found[0] if len(found) == 1 else None
    return None


def kind_suggested(address: str | None, model: Source) -> VocoderKind | None:
    """What the files and their names point to, for a model whose config does not say."""
    if address and (kind := _by_config(address)):
        return kind
    local = model if isinstance(model, Path) else model.local()
    if local and holds_vocoder(local):
        return VOCOS
    if is_named_for_bigvgan(model):
        return BIGVGAN
    if isinstance(model, Path):
        beside = [
            kind
            for kind in KINDS.values()
            if any((model.with_name(kind.name) / name).is_file() for name in (kind.config, kind.weights))
        ]
        return beside[0] if len(beside) == 1 else None
    return None


def is_named_for_bigvgan(model: Source) -> bool:
    """By the name of the file, or of its folder."""
    path = model.absolute() if isinstance(model, Path) else Path(model.repo, model.name)
    return any(map(_NAMED_FOR_BIGVGAN.search, path.parts[-2:]))


def _by_config(address: str) -> VocoderKind | None:
    """For a folder that lacks its weights."""
    found = [kind for kind in KINDS.values() if (Path(address).expanduser() / kind.config).is_file()]
    return found[0] if len(found) == 1 else None


def _file_at(address: str, name: str) -> Source:
    if address.startswith(hub.SCHEME):
        return HubFile.parse(f"{address.rstrip('/')}/{name}")
    return Path(address).expanduser() / name


def _is_name(address: str) -> bool:
    """A folder wins over a name."""
    return address in KINDS and not Path(address).exists()
