"""The tiny demo checkpoint and the reference clips that ship with the package."""

from pathlib import Path

CHECKPOINT_DIR = Path(__file__).parent / "checkpoint"
VOICES = ("john", "ljspeech")
DEFAULT_VOICE = "john"
CHUNK_SECONDS = 9  # it garbles more words in longer chunks


def clip(name: str = DEFAULT_VOICE) -> tuple[Path, str]:
    """A bundled clip's audio file and transcript."""
    audio = Path(__file__).parent / "voices" / f"{name}.wav"
    return audio, audio.with_suffix(".txt").read_text(encoding="utf-8").strip()
