"""The TOML files of upstream's `f5-tts_infer-cli`, in f5serve's terms."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.core.logs import Once
from f5serve.core.options import OPTIONS, Options
from f5serve.text.files import read_text

log = logging.getLogger(__name__)
log.addFilter(Once())

MAIN = "main"  # the voice at the top of the file

_OPTIONS = {"nfe_step": "steps", "cfg_strength": "cfg_strength", "sway_sampling_coef": "sway", "speed": "speed"}
_OF_A_VOICE = ("ref_audio", "ref_text", "speed")
_OF_THE_MODEL = ("model", "ckpt_file", "model_cfg", "vocab_file", "vocoder_name", "load_vocoder_from_local", "device")
_KNOWN = (*_OPTIONS, *_OF_A_VOICE, *_OF_THE_MODEL, "gen_text", "gen_file", "output_dir", "output_file", "voices")
# What f5serve does anyway, if that is a value of the key, and why no other value is honoured.
_NOT_HONOURED = {
    "remove_silence": (False, "pauses come from the text"),
    "cross_fade_duration": (0, "chunks are joined by pauses"),
    "target_rms": (0.1, "--loudness sets the level"),
    "fix_duration": (0, "--duration sets the length of the speech, without the clip's"),
    "save_chunk": (False, "a job keeps its chunks in the chunk store"),
    "no_legacy_text": (False, "a job keeps its chunks in the chunk store"),
}
_KINDS = {"voices": (dict, "tables, such as [voices.NAME]"), "load_vocoder_from_local": (bool, "true or false")}
_EXAMPLES = "infer/examples/"  # upstream looks for such a path in its own package
_LOCAL_VOCODERS = {
    "vocos": "../checkpoints/vocos-mel-24khz",
    "bigvgan": "../checkpoints/bigvgan_v2_24khz_100band_256x",
}
_BARE_TAG = re.compile(r"\[(\w{1,100})\](?=(\()?)")


class UpstreamVoice(NamedTuple):
    audio: Path | None  # None for a main voice that the file leaves out
    transcript: str  # empty where Whisper is to write it
    options: Options  # its own speed


@dataclass(frozen=True)
class UpstreamJob:
    """A file that a key names is looked for only when it is asked for, since a flag may take its place."""

    path: Path
    values: Mapping[str, Any]  # their types are checked
    voices: Mapping[str, Mapping[str, Any]]  # likewise, with MAIN

    @property
    def options(self) -> Options:
        return _options(self.values)

    @property
    def output(self) -> Path | None:
        if not (self.values.get("output_dir") or self.values.get("output_file")):
            return None
        return _path(self.values.get("output_dir", "tests")) / _path(self.values.get("output_file") or "speech.wav")

    @property
    def model_keys(self) -> list[str]:
        return [key for key in _OF_THE_MODEL if self.values.get(key)]

    def source(self) -> tuple[str | None, Path | None]:
        """The text, or else the file that holds it."""
        if name := self.values.get("gen_file"):
            return None, self._find("gen_file", name)
        if not self.values.get("gen_text", "").strip():
            raise InputError(f"{self.path} has no gen_text or gen_file. Add one, or give TEXT or --file")
        return self.values["gen_text"], None

    def voice(self, name: str) -> UpstreamVoice:
        values, key = self.voices[name], "ref_audio" if name == MAIN else f"voices.{name}.ref_audio"
        audio = self._find(key, values["ref_audio"]) if values.get("ref_audio") else None
        return UpstreamVoice(audio, values.get("ref_text", "").strip(), _options(values))

    @property
    def vocoder_name(self) -> str | None:
        if (vocoder := self.values.get("vocoder_name")) not in (None, *_LOCAL_VOCODERS):
            raise InputError(f"{self.path}: vocoder_name must be vocos or bigvgan, not {vocoder!r:.40}")
        return vocoder

    def model_settings(self) -> dict[str, str]:
        """Those that choose the weights. With a checkpoint of one's own, `model` names its architecture."""
        found, named = self._vocoder_settings(), self._for_the_vocoder(self.values.get("model", ""))
        files = {"model": "ckpt_file", "config": "model_cfg", "vocab": "vocab_file"}
        found |= {name: self._address(key, self.values[key]) for name, key in files.items() if self.values.get(key)}
        if "model" in found:
            return {"config": named or "F5TTS_v1_Base"} | found
        return ({"model": named} if named else {}) | found

    def settings_for(self, model: str) -> dict[str, str]:
        """Those that still hold where `model` takes the place of the file's own."""
        if self.vocoder_name == "bigvgan":
            return {"model": self._for_the_vocoder(model)} | self._vocoder_settings()
        if self.values.get("load_vocoder_from_local"):
            log.warning("%s: load_vocoder_from_local is not used: --model brings its own vocoder", self.path)
        return {}

    def tagged(self, text: str) -> str:
        """With [voice:name] for each [name]. As upstream has it, a name that the file lacks means the main voice."""

        def tag(found: re.Match[str]) -> str:
            if found[1] in self.voices:
                return f"[voice:{found[1]}]"
            if found[2]:  # a Markdown link
                return found[0]
            log.warning("%s has no voice for the tag %s, so the main voice speaks after it", self.path, found[0])
            return f"[voice:{MAIN}]"

        return _BARE_TAG.sub(tag, text)

    def _vocoder_settings(self) -> dict[str, str]:
        """A plain `vocos` sets nothing, since the model may have a Vocos of its own."""
        if self.values.get("load_vocoder_from_local"):
            return {"vocoder": _LOCAL_VOCODERS[self.vocoder_name or "vocos"]}
        return {"vocoder": "bigvgan"} if self.vocoder_name == "bigvgan" else {}

    def _for_the_vocoder(self, model: str) -> str:
        return "F5TTS_Base_bigvgan" if (model, self.vocoder_name) == ("F5TTS_Base", "bigvgan") else model

    def _address(self, key: str, name: str) -> str:
        return name if name.startswith("hf://") else str(self._find(key, name))

    def _find(self, key: str, name: str) -> Path:
        for place in self._places(_path(name)):
            with suppress(OSError):  # too long for a path
                if place.is_file():
                    return place
        raise InputError(
            f"{self.path}: {key} names {name!r:.200}, which is neither in this folder nor beside that file"
        )

    def _places(self, name: Path) -> Iterator[Path]:
        """Upstream's examples are found in its checkout, in a copy of their folder, or where it is installed."""
        yield from (name, self.path.parent / name)
        if _EXAMPLES in name.as_posix():
            yield from (folder / name for folder in self.path.absolute().parents)
            yield self.path.parent / name.name
            package = find_spec("f5_tts")
            yield from (Path(folder, name) for folder in (package and package.submodule_search_locations) or ())


def read_upstream_toml(path: Path) -> UpstreamJob:
    """Each key that will have no effect is named in the log."""
    text = read_text(path)
    try:
        values = tomli.loads(text)
        _check(values, _KNOWN, path)
        voices = {name: _checked_voice(name, voice, path) for name, voice in values.get("voices", {}).items()}
    except tomli.TOMLDecodeError as error:
        line = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
        advice = ". Put a path with backslashes in single quotes" if "\\" in line else ""
        raise InputError(f"{path} is not valid TOML: {error}, in {line!r:.80}{advice}") from None
    except (InputError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if MAIN in voices:
        log.warning("%s: voices.main is not used. The main voice is ref_audio and ref_text at the top", path)
    voices[MAIN] = {key: values[key] for key in ("ref_audio", "ref_text") if key in values}
    return UpstreamJob(path, values, voices)


def _checked_voice(name: str, voice: object, path: Path) -> dict[str, Any]:
    if not isinstance(voice, dict):
        raise InputError(f"voices.{name:.100} must be a table, which starts with the line [voices.NAME]")
    if not voice.get("ref_audio"):
        raise InputError(f"voices.{name:.100} has no ref_audio")
    _check(voice, _OF_A_VOICE, path, f"voices.{name:.100}.")
    return {key: voice[key] for key in _OF_A_VOICE if key in voice}


def _check(values: Mapping[str, Any], known: tuple[str, ...], path: Path, table: str = "") -> None:
    for key, value in values.items():
        if key not in known:
            usual, why = _NOT_HONOURED.get(key, (None, "upstream has no such key"))
            if table and (key in _KNOWN or key in _NOT_HONOURED):
                usual, why = None, "it is not a voice's key. Put it above the first [voices.NAME]"
            if value != usual:
                log.warning("%s: %s is not used: %s", path, repr(table + key[:100])[1:-1], why)
        elif key in _OPTIONS:
            option = OPTIONS[_OPTIONS[key]]
            assert option.within
            check_range(table + key, value, option.within, whole=option.type is int)
        else:
            kind, what = _KINDS.get(key, (str, "text in quotes"))
            if not isinstance(value, kind):
                raise InputError(f"{table}{key} must be {what}, not {value!r:.40}")
            if isinstance(value, str) and "\0" in value:
                raise InputError(f"{table}{key} holds a null character")


def _path(name: str) -> Path:
    """It may have been written on Windows."""
    return Path(os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111 (Path's own raises for an unknown user)


def _options(values: Mapping[str, Any]) -> Options:
    return Options(**{name: OPTIONS[name].type(values[key]) for key, name in _OPTIONS.items() if key in values})
