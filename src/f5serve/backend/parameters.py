"""The parameters in config.pbtxt, through which settings reach the model processes."""

import json
from collections.abc import Mapping
from typing import Any

from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import SETTINGS, Settings
from f5serve.streaming.model_info import F5_STOCK_MODELS, ModelInfo

VOCODER_MODEL = "vocoder"

FORMAT = "repository_format"
CURRENT_FORMAT = 1
MODEL_INFO = "model_info"  # JSON, for the stream model, which does not load the model
ALPHABET = "alphabet"  # that part of it stands alone, where the first release reads it
FAILURE_NOTE = "failure_note"  # the file in which `serve` notes that Triton did not start with this model's choice
STREAM_BUFFER = "stream_buffer_mb"
REFERENCE_RATE = "reference_audio_sample_rate"
LOCAL_VOCODER = "local_vocoder"  # when f5_tts runs the vocoder in its own process
LOCAL_VOCODER_CHOICES = ("never", "idle", "always")


def settings_text(settings: Settings) -> dict[str, str]:
    """As parameters and variables hold them. An empty one counts as unset."""
    return {name: "" if value is None else str(value) for name, value in settings.flat().items()}


def model_info_parameters(info: ModelInfo) -> dict[str, str]:
    """`info` is the model's own. A deployment's lexicon, which may be megabytes, is read from its file."""
    described = info.describe()
    return {ALPHABET: described.pop(ALPHABET) or "", MODEL_INFO: json.dumps(described)}


def read_parameters(config: Mapping[str, Any]) -> dict[str, str]:
    """Those that have a value, from the config that Triton hands to a model."""
    values = {name: value["string_value"] for name, value in config.get("parameters", {}).items()}
    filled = {name: value for name, value in values.items() if value not in ("", f"${{{name}}}")}
    if (found := read_value(filled, FORMAT, int, CURRENT_FORMAT)) > CURRENT_FORMAT:
        raise SetupError(
            f"This model repository has format {found}, and this f5serve reads up to {CURRENT_FORMAT}. "
            "Upgrade f5serve, or write the repository again with `f5serve build`"
        )
    return filled


def read_settings(parameters: Mapping[str, str]) -> Settings:
    values = {name: read_value(parameters, name, each.type, each.default) for name, each in SETTINGS.items()}
    return Settings.from_flat(values)


def read_model_info(parameters: Mapping[str, str]) -> ModelInfo:
    """An older repository, or the bundled one, may say no more than its model's name."""
    known = {"stock": parameters.get("model", Settings.model) in F5_STOCK_MODELS, ALPHABET: parameters.get(ALPHABET)}
    return ModelInfo.described(json.loads(parameters.get(MODEL_INFO, "{}")) | known)


def read_value(parameters: Mapping[str, str], name: str, kind: type, default: Any) -> Any:
    try:
        return kind(parameters[name]) if name in parameters else default
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"The parameter {name} must be {wanted}, not {parameters[name]!r}") from None
