"""The two vocoders that these models are trained for. Each has a mel of its own, and is no use with the other's."""

from dataclasses import dataclass
from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.nn.mel import MelSpec
from f5serve.vocoders import bigvgan, vocos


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
        if address.startswith(hub.SCHEME):
            config = HubFile.parse(f"{address.rstrip('/')}/{self.config}")
            return [config, config.beside(self.weights)]
        files = [Path(address).expanduser() / name for name in (self.config, self.weights)]
        if not all(file.is_file() for file in files):
            raise InputError(f"The vocoder {address} must be a folder that holds {self.config} and {self.weights}")
        return list(files)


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
    """What `--vocoder` names, where that shows without a download."""
    if not address:
        return None
    if _is_name(address):
        return KINDS[address]
    folder = Path(address).expanduser()
    found = [kind for kind in KINDS.values() if address.rstrip("/") == kind.stock or (folder / kind.weights).is_file()]
    return found[0] if len(found) == 1 else None


def _is_name(address: str) -> bool:
    """A folder wins over a name."""
    return address in KINDS and not Path(address).exists()
