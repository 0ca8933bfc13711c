"""What one deployment chooses: the model, how it runs, how much work it holds and its requests' defaults."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from f5serve.core import limits
from f5serve.core.fields import check_fields, declarations, declared
from f5serve.core.languages import language_code
from f5serve.core.options import DEPLOYMENT, OPTIONS, Options

TOKENIZERS = ("pinyin", "legacy-pinyin", "char")
PATH = "path"  # the tag of a setting that may name a file


@dataclass(frozen=True)
class Settings:
    """Checked when built."""

    model: str = declared(
        "F5TTS_v1_Base", "A stock name, demo, a checkpoint's file or folder, or hf://org/repo/file.", PATH
    )
    variant: str | None = declared(None, "For a checkpoint that has no config.", among=("v0", "v1"))
    config: str | None = declared(None, "The checkpoint's YAML config, in upstream's format.", PATH)
    vocab: str | None = declared(None, "The checkpoint's vocab.txt.", PATH)
    tokenizer: str | None = declared(None, "How text becomes tokens, in place of the config's way.", among=TOKENIZERS)
    vocoder: str | None = declared(
        None, "vocos, bigvgan, a folder or hf://org/repo, in place of the model's own.", PATH
    )
    weights: str = declared("ema", "Which weights of a training checkpoint to use.", among=("ema", "raw"))
    engine: str = declared("torch", "What runs the flow network.", among=("auto", "trtllm", "tensorrt", "torch"))
    precision: str = declared(
        "auto",
        "auto is fp16 on a GPU, or wider if that fails its check.",
        among=("auto", "fp32", "fp16", "bf16", "fp8"),
    )
    device: str = declared("auto", "auto, cpu, cuda or cuda:N.")
    language: str | None = declared(None, OPTIONS["language"].help)
    lexicon: str | None = declared(None, "A file of words and their spoken spellings.", PATH)
    chunk_seconds: int | None = declared(
        None, "Keep chunks to about this much speech, for a model that was trained on short clips.", within=(3, 22)
    )
    frame_budget: int = declared(
        18_432, "Mel frames in one step, over all its sequences.", within=(limits.MIN_FRAME_BUDGET, 65_536)
    )
    max_queue: int = declared(
        512, "Requests accepted and not yet finished, beyond which new ones are refused.", within=(1, 100_000)
    )
    overload: str = declared(
        "refuse",
        "What a full GPU does with a new live stream that would starve those playing.",
        among=("refuse", "queue"),
    )
    voice_cache_mb: int = declared(256, "Memory for prepared reference clips.", within=(0, 1_000_000))
    block_cache_mb: int | None = declared(
        None,
        "Memory for the finished blocks of a model that streams inside a sentence. By default 6144, or less on a "
        "small GPU or a CPU.",
        within=(0, 1_000_000),
    )
    defaults: Options = field(default_factory=Options)  # for requests that leave them out, over the model's own

    def __post_init__(self) -> None:
        check_fields(self)
        object.__setattr__(self, "language", language_code(self.language))

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        """Names that are not in `SETTINGS` are ignored."""
        own = {name: values[name] for name in declarations(cls) if name in values}
        return cls(**own, defaults=Options.defaults_in(values))

    def flat(self) -> dict[str, Any]:
        """A value for each name in `SETTINGS`."""
        values = vars(self.defaults) | vars(self)
        return {name: values[name] for name in SETTINGS}


# As flags, variables and Triton's parameters hold them: the defaults stand beside the rest.
SETTINGS = declarations(Settings) | declarations(Options, DEPLOYMENT)


def cache_dir() -> Path:
    """Where engines and compiled kernels are kept. All of it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "f5serve"
    return Path(os.environ.get("F5SERVE_CACHE_DIR") or default).expanduser().absolute()
