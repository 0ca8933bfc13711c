"""`say --toml`: what an upstream file chooses, under what the flags and their variables choose."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import typer

from f5serve.cli.clips import read_clip, transcribing
from f5serve.cli.endpoint import preview_info
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.jobs.upstream_toml import MAIN, UpstreamJob, UpstreamVoice
from f5serve.streaming.model_info import F5_TTS
from f5serve.streaming.speakers import FindVoice

log = logging.getLogger(__name__)


def toml_settings(context: typer.Context, job: UpstreamJob, settings: Settings, *, has_server: bool) -> Settings:
    """--model also takes the place of the config and the vocabulary that go with the file's model."""
    if has_server:
        if job.model_keys:
            log.warning("%s: %s is not used: the server has its own model", job.path, ", ".join(job.model_keys))
        return settings

    def is_given(name: str) -> bool:
        return (source := context.get_parameter_source(name)) is not None and source.name != "DEFAULT"

    chosen: dict[str, Any]
    if is_given("model"):
        chosen = {} if is_given("vocoder") else job.settings_for(settings.model)
    else:
        chosen = {name: value for name, value in job.model_settings().items() if not is_given(name)}
    if (device := job.values.get("device")) and not is_given("device"):
        chosen["device"] = device
    settings = replace(settings, **chosen)
    if not settings.vocoder and job.vocoder_name == "vocos":
        _refuse_bigvgan(job, settings)
    return settings


def _refuse_bigvgan(job: UpstreamJob, settings: Settings) -> None:
    info = preview_info(settings, None)
    if info.family == F5_TTS.family and not info.lost_frames:  # Vocos loses a frame, and BigVGAN none
        raise InputError(
            f"{job.path}: vocoder_name is vocos, but {settings.model} is for the mel of bigvgan. "
            "Change that key, or leave it out"
        )


def toml_voices(
    job: UpstreamJob,
    stored: FindVoice,
    voice: str | None,
    audio: Path | None,
    transcript: str | None,
    *,
    needs_transcript: Callable[[], bool],
    asr_model: str | None,
    language: str | None,
) -> tuple[FindVoice, list[Path]]:
    """The file's voices before the `stored` ones, and the files of their clips.

    `voice`, `audio` and `transcript` are the flags, which change the main voice. The file's options become each
    voice's defaults, so that they lie under the flags and under a voice's own speed.
    """
    own = {name: job.voice(name) for name in job.voices if name != MAIN}
    if not voice:
        own[MAIN] = _main_voice(job, audio, transcript)
    with transcribing(asr_model, language) as transcribed:

        @cache
        def clip_of(audio: Path | None, words: str) -> Clip:
            if audio is None:
                return read_clip(None, None)
            return read_clip(audio, words) if words or not needs_transcript() else transcribed(audio)

        found = {name: (clip_of(each.audio, each.transcript), each.options) for name, each in own.items()}

    def find(name: str) -> tuple[Clip, Options]:
        if name in found:
            return found[name][0], found[name][1].over(job.options)
        clip, defaults = stored(voice if voice and name == MAIN else name)
        return clip, job.options.over(defaults)

    return find, [each.audio for each in own.values() if each.audio]


def _main_voice(job: UpstreamJob, audio: Path | None, transcript: str | None) -> UpstreamVoice:
    """Another clip never inherits the transcript of the file's own."""
    has_clip = bool(job.voices[MAIN].get("ref_audio"))
    main = UpstreamVoice(None, "", Options()) if audio and has_clip else job.voice(MAIN)
    main = main._replace(audio=audio or main.audio, transcript=main.transcript if transcript is None else transcript)
    if main.transcript and not main.audio:
        raise InputError(
            f"{job.path}: the main voice has a transcript and no clip. Give ref_audio or --reference-audio"
        )
    return main
