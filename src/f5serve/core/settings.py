"""What one deployment chooses: the model, how it runs, how much work it holds and its requests' defaults."""

import os
from dataclasses import dataclass
from pathlib import Path

from f5serve.core import limits
from f5serve.core.fields import check_choice, check_range
from f5serve.core.languages import language_code
from f5serve.core.options import Defaults

ENGINES = ("auto", "trtllm", "tensorrt", "torch")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "fp8")
TOKENIZERS = ("pinyin", "legacy-pinyin", "char")


@dataclass(frozen=True)
class Settings:
    """Checked when built."""

    model: str = "F5TTS_v1_Base"  # a stock name, "demo", a path or hf://org/repo/file
    variant: str | None = None  # "v0" or "v1"
    config: str | None = None  # an upstream YAML config
    vocab: str | None = None
    tokenizer: str | None = None  # None takes the config's
    vocoder: str | None = None  # a Vocos folder or hf://org/repo; None takes the model's own
    weights: str = "ema"
    engine: str = "torch"
    precision: str = "auto"  # fp16 on a GPU, fp32 on a CPU
    device: str = "auto"  # "cuda" where there is one, else "cpu"
    language: str | None = None  # how numbers are read when a request does not say
    lexicon: str | None = None
    chunk_seconds: int | None = None  # of speech to aim for, where a model loses its way in long chunks
    frame_budget: int = 18_432  # frames in one step, over all its sequences
    max_queue: int = 512  # requests accepted and not yet finished
    voice_cache_mb: int = 256
    # For a server's requests that leave them out.
    steps: int = Defaults.steps
    cfg_strength: float = Defaults.cfg_strength
    sway: float = Defaults.sway
    speed: float = Defaults.speed

    def __post_init__(self) -> None:
        if self.variant is not None:
            check_choice("variant", self.variant, ("v0", "v1"))
        if self.tokenizer is not None:
            check_choice("tokenizer", self.tokenizer, TOKENIZERS)
        object.__setattr__(self, "language", language_code(self.language))
        if self.chunk_seconds is not None:
            check_range("chunk_seconds", self.chunk_seconds, limits.CHUNK_SECONDS, whole=True)
        check_choice("weights", self.weights, ("ema", "raw"))
        check_choice("engine", self.engine, ENGINES)
        check_choice("precision", self.precision, PRECISIONS)
        check_range("frame_budget", self.frame_budget, (limits.MIN_FRAME_BUDGET, 65_536), whole=True)
        check_range("max_queue", self.max_queue, (1, 100_000), whole=True)
        check_range("voice_cache_mb", self.voice_cache_mb, (0, 1_000_000), whole=True)
        self.defaults()

    def defaults(self) -> Defaults:
        return Defaults.among(vars(self))


def cache_dir() -> Path:
    """Where engines and compiled kernels are kept. All of it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "f5serve"
    return Path(os.environ.get("F5SERVE_CACHE_DIR") or default).expanduser().absolute()
