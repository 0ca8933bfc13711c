"""What a file of weights holds, by their names: a model, a vocoder beside it, or only an adapter."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from f5serve.checkpoint.tensors import read_file
from f5serve.core.errors import InputError

VOCODER = "vocoder."

_WRAPPERS = re.compile(r"^(?:(?:ema_model|module|_orig_mod|transformer)\.)+")
# As PEFT, loralib, Kohya's scripts and hand-written layers name a layer's two factors, and LoRA's relatives theirs.
_ADAPTER = re.compile(r"(?i:.lora|lora.*_)|(?:lokr|hada|ia3)_|_.*\.(?:A|B|down|up)(?:\.weight)?$")


def weight_sets(contents: dict[str, Any]) -> list[dict[str, Any]]:
    """A training checkpoint has its EMA weights and then its raw ones. Any other file has one set."""
    keys = ("ema_model_state_dict", "model_state_dict")
    return [contents[key] for key in keys if isinstance(contents.get(key), dict)] or [contents]


def bare(name: object) -> str:
    """Without what EMA, several GPUs and torch.compile put before it."""
    return _WRAPPERS.sub("", str(name))


def vocoder_in(contents: dict[str, Any]) -> dict[str, Any]:
    """The vocoder that a model's file carries, under the names that it has in a file of its own."""
    named = {bare(name): value for name, value in weight_sets(contents)[0].items()}
    return {bare(name.removeprefix(VOCODER)): value for name, value in named.items() if name.startswith(VOCODER)}


def holds_vocoder(path: Path) -> bool:
    return any(name.startswith(VOCODER) for name in _names(path))


def holds_model(path: Path) -> bool:
    return "input_embed.proj.weight" in _names(path)


def holds_unett(path: Path) -> bool:
    return any(name.startswith("layers.") for name in _names(path))


def refuse_adapter(path: Path) -> None:
    if found := next(filter(_ADAPTER.search, _names(path)), None):
        raise InputError(
            f"{path} holds a LoRA adapter ({found}), which cannot be loaded as a model. Merge it into the model "
            "that it was trained on, as PEFT's merge_and_unload() does, and give --model the merged checkpoint"
        )


def _names(path: Path) -> tuple[str, ...]:
    status = path.stat()
    return _read_names(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=8)
def _read_names(path: Path, *_version: int) -> tuple[str, ...]:
    """Empty for a damaged file, whose fault is named when it is loaded."""
    try:
        state = weight_sets(read_file(path))[0]
    except InputError:
        return ()
    # Trainers of adapters keep the weights under a key of their own choice.
    nested = [f"{key}.{name}" for key, value in state.items() if isinstance(value, dict) for name in value]
    return tuple(map(bare, [*nested, *state]))
