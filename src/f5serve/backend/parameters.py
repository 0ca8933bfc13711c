"""The parameters in config.pbtxt, through which settings reach the model processes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, get_type_hints

from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings

VOCODER_MODEL = "vocoder"

FORMAT = "repository_format"
CURRENT_FORMAT = 1
ALPHABET = "alphabet"
FAILURE_NOTE = "failure_note"  # the file in which `serve` notes that Triton did not start with this model's choice
STREAM_BUFFER = "stream_buffer_mb"
REFERENCE_RATE = "reference_audio_sample_rate"


def settings_parameters(settings: Settings) -> dict[str, str]:
    return {FORMAT: str(CURRENT_FORMAT), **_as_text(settings)}


def settings_variables(settings: Settings) -> dict[str, str]:
    """The same for another f5serve command. An empty variable counts as unset."""
    return {f"F5SERVE_{name.upper()}": value for name, value in _as_text(settings).items()}


def read_parameters(config: Mapping[str, Any]) -> dict[str, str]:
    """Those that have a value, from the config that Triton hands to a model."""
    values = {name: value["string_value"] for name, value in config.get("parameters", {}).items()}
    filled = {name: value for name, value in values.items() if value not in ("", f"${{{name}}}")}
    if (found := whole_number(filled, FORMAT, CURRENT_FORMAT)) > CURRENT_FORMAT:
        raise SetupError(
            f"This model repository has format {found}, and this f5serve reads up to {CURRENT_FORMAT}. "
            "Upgrade f5serve, or write the repository again with `f5serve build`"
        )
    return filled


def read_settings(parameters: Mapping[str, str]) -> Settings:
    kinds = get_type_hints(Settings)
    return Settings(**{name: _read(parameters, name, kind) for name, kind in kinds.items() if name in parameters})


def whole_number(parameters: Mapping[str, str], name: str, default: int) -> int:
    try:
        return int(parameters.get(name, default))
    except ValueError:
        raise InputError(f"The parameter {name} must be a whole number, not {parameters[name]!r}") from None


def _read(parameters: Mapping[str, str], name: str, kind: object) -> Any:
    if kind in (int, int | None):
        return whole_number(parameters, name, 0)
    try:
        return float(parameters[name]) if kind is float else parameters[name]
    except ValueError:
        raise InputError(f"The parameter {name} must be a number, not {parameters[name]!r}") from None


def _as_text(settings: Settings) -> dict[str, str]:
    return {name: "" if value is None else str(value) for name, value in asdict(settings).items()}
