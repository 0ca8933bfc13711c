"""From the flags of `say` to its text, voices and server. Whatever can be refused is, before a model is loaded."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import typer

from f5serve.audio.encode import check_output
from f5serve.audio.mastering import Mastering, parse_bit_rate
from f5serve.audio.reference import prepare_reference
from f5serve.books.book import Book, one_line
from f5serve.books.cover import read_cover
from f5serve.books.epub.archive import is_epub
from f5serve.books.reading import read_book
from f5serve.cli.endpoint import Server, find_server, needs_transcript, preview_info
from f5serve.cli.flags import is_typed, refuse_flags
from f5serve.cli.say_flags import STDOUT, SayFlags
from f5serve.cli.say_voices import Voices, choose_voices
from f5serve.cli.toml_flags import toml_settings
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.jobs.recording import check_folder
from f5serve.jobs.upstream_toml import UpstreamJob, read_upstream_toml
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from f5serve.text.directions import read_directions
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.screening import screen


@dataclass(frozen=True)
class Setup:
    flags: SayFlags  # with what --toml chooses. `format` is set only if the output is a folder
    output: Path
    settings: Settings
    server: Server | None
    options: Options
    mastering: Mastering
    lexicon: Mapping[str, str]  # over the model's own
    book: Book  # empty for a manifest
    voices: Voices
    needs_transcript: Callable[[], bool]

    def preview(self) -> ModelInfo:
        return preview_info(self.settings, self.server)

    def check_clip(self) -> None:
        """Refuse a bad one before a model is downloaded. No model has said its rate yet, and the checks hold at any."""
        clip, _ = self.voices.main()
        if not prepare_reference(clip, F5_TTS.sample_rate, needs_transcript=False)[0].transcript:
            self.preview().pace(clip)


def set_up(context: typer.Context, settings: Settings, options: Options, flags: SayFlags) -> Setup:
    upstream = read_upstream_toml(flags.toml) if flags.toml and not flags.manifest else None
    if upstream:
        flags = _over_toml(flags, upstream)
        settings = toml_settings(context, upstream, settings, has_server=bool(flags.server))
    flags.check(context)
    flags = replace(flags, format=_folder_format(context, flags))
    output = Path(("speech" if flags.format else "speech.wav") if flags.output is None else flags.output)
    bit_rate = parse_bit_rate(flags.bit_rate) if flags.bit_rate else None
    mastering = Mastering(options.loudness, flags.sample_rate, bit_rate)
    _check_output(output, flags, mastering)
    book = _book(context, flags, upstream)
    model = settings.model if is_typed(context, "model") else None
    server = find_server(flags.server, flags.api_key, model, None if flags.reference_audio else flags.voice)
    flags.check_server(context, is_gateway=bool(server and server.is_gateway))
    lexicon = read_lexicon(settings.lexicon) if server and settings.lexicon else {}

    needs = cache(partial(needs_transcript, settings, server))
    voices = choose_voices(flags, upstream, server, options.language, needs)
    for name in read_directions(book.text).voices:
        voices.find(name)
    return Setup(flags, output, settings, server, options, mastering, lexicon, book, voices, needs)


def _over_toml(flags: SayFlags, upstream: UpstreamJob) -> SayFlags:
    text, file = upstream.source() if flags.text is None and not flags.file else (flags.text, flags.file)
    output = str(upstream.output) if upstream.output and flags.output is None else flags.output
    return replace(flags, text=text, file=file, output=output)


def _folder_format(context: typer.Context, flags: SayFlags) -> str | None:
    """A book's chapters get a file each if --format is typed, or if the output is named like a folder."""
    output = flags.output
    is_folder = output and (
        output.endswith(("/", os.sep)) or not Path(output).suffix or os.path.isdir(output)  # noqa: PTH112 (Path.is_dir may raise)
    )
    if flags.manifest or (flags.file and flags.is_job and (is_folder or is_typed(context, "format"))):
        return flags.format or "wav"
    return None


def _check_output(output: Path, flags: SayFlags, mastering: Mastering) -> None:
    if flags.format:
        check_folder(output, flags.format)
        mastering.check(output / f"*.{flags.format}")
    elif output == STDOUT:
        check_output("wav", mastering.sample_rate)
        if sys.stdout.isatty() and not flags.dry_run:
            raise InputError("-o - writes WAV to standard output, which is a terminal. Pipe it to a player")
    elif flags.is_job or not flags.dry_run:
        mastering.check(output)


def _book(context: typer.Context, flags: SayFlags, upstream: UpstreamJob | None) -> Book:
    if flags.file and is_epub(flags.file):
        refuse_flags(context, ["encoding"], "with an EPUB, which states its own")
    screen(flags.text or "")
    book = read_book(flags.file, flags.encoding) if flags.file else Book(flags.text or "")
    return replace(
        book.rewritten(upstream.tagged) if upstream else book,
        title=one_line(flags.title or book.title),
        author=one_line(flags.author or book.author),
        cover=read_cover(flags.cover) if flags.cover else book.cover,
    )
