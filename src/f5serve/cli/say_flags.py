"""The flags of `f5serve say`, and which of them go together. Nothing slow is imported, so `--help` answers at once."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.clips import KeyName, ReferenceAudio, ReferenceText, VoicesDir
from f5serve.cli.flags import flag, is_typed, refuse_flags
from f5serve.core.errors import InputError
from f5serve.core.options import OPTIONS
from f5serve.core.settings import SETTINGS
from f5serve.gateway.config import Config
from f5serve.gateway.keys import OPERATOR

STDOUT = Path("-")
_OF_A_BOOK = ["title", "author", "cover"]

_job_flag = partial(flag, rich_help_panel="Batch jobs")
_book_flag = partial(flag, rich_help_panel="Audiobooks")


@dataclass(frozen=True, repr=False)
class SayFlags:
    text: Annotated[str | None, typer.Argument(help="What to say. Or give --file, --manifest or --toml.")] = None
    output: Annotated[
        str | None,  # a Path would drop the slash that ends a folder's name
        flag(
            "output",
            "A .wav, .flac, .mp3, .ogg, .opus, .m4a or .m4b file, - for WAV on standard output, or a folder for a "
            "book's chapters or a manifest's lines.",
            "-o",
            show_default="speech.wav, or speech/",
            metavar="PATH",
        ),
    ] = None
    sample_rate: Annotated[int | None, flag("sample_rate", "Of the output, in Hz.", show_default="the model's")] = None
    bit_rate: Annotated[str | None, flag("bit_rate", "Of .mp3, .opus, .m4a or .m4b output, such as 192k.")] = None
    reference_audio: ReferenceAudio = None
    reference_text: ReferenceText = None
    voice: Annotated[str | None, flag("voice", "A stored voice's name or id, in place of a clip.")] = None
    voices_dir: VoicesDir = None
    key_name: KeyName = OPERATOR
    asr_model: Annotated[
        str, flag("asr_model", "The Whisper model for --verify and for missing transcripts: a hub name or a folder.")
    ] = Config.asr_model
    toml: Annotated[Path | None, flag("toml", "One of upstream's inference settings files. Flags override it.")] = None
    dry_run: Annotated[bool, flag("dry_run", "Print what would be spoken, a chunk a line, and load no weights.")] = (
        False
    )
    server: Annotated[
        str | None, flag("server", "Speak through a gateway's URL, or Triton's gRPC port at HOST:PORT. Loads no model.")
    ] = None
    api_key: Annotated[str | None, flag("api_key", "For the gateway that --server names.")] = None
    stream: Annotated[bool, flag("stream", "Write audio as it is made, beginning with a short chunk.")] = False
    file: Annotated[
        Path | None, _job_flag("file", "Read an EPUB, Markdown or text file of any length, as a job that can resume.")
    ] = None
    manifest: Annotated[
        Path | None, _job_flag("manifest", "Make a file for each line of utt|prompt_text|prompt_wav|gt_text.")
    ] = None
    encoding: Annotated[
        str | None, _job_flag("encoding", "Of a text file or manifest, such as cp1250. Detected if left out.")
    ] = None
    format: Annotated[
        str | None, _job_flag("format", "Of the files in a folder: wav, flac, mp3, ogg, opus, m4a or m4b.")
    ] = None
    subtitles: Annotated[
        str | None, _job_flag("subtitles", "srt or vtt for a file beside the audio, or that file's name.")
    ] = None
    timestamps: Annotated[
        bool, _job_flag("timestamps", "Put each word's time in the subtitles: a tag in vtt, or a cue in srt.")
    ] = False
    verify: Annotated[
        bool, _job_flag("verify", "Transcribe each chunk, make a bad one again, and report what is still doubtful.")
    ] = False
    retake: Annotated[
        list[int] | None, _job_flag("retake", "Make the chunk of this number again. Repeatable.", metavar="CUE")
    ] = None
    list_cues: Annotated[
        bool, _job_flag("list_cues", "Print the job's chapters and numbered cues, and make no audio.")
    ] = False
    chunk_store: Annotated[
        Path | None, _job_flag("chunk_store", "The folder of finished chunks. By default it is in f5serve's cache.")
    ] = None
    title: Annotated[str | None, _book_flag("title", "In place of the book's own.")] = None
    author: Annotated[str | None, _book_flag("author", "In place of the book's own.")] = None
    cover: Annotated[Path | None, _book_flag("cover", "A JPEG or PNG picture, in place of the book's own.")] = None

    @property
    def _is_to_stdout(self) -> bool:
        return Path(self.output or "") == STDOUT

    @property
    def is_piped(self) -> bool:
        """Audio is written as it comes, so nothing that needs a whole job applies."""
        return self.stream or self._is_to_stdout

    @property
    def is_job(self) -> bool:
        needs_job = self.subtitles or self.verify or self.retake or self.list_cues
        return not self.is_piped and bool(self.file or self.manifest or needs_job)

    def check(self, context: typer.Context) -> None:
        """Refuse a flag that would have no effect. What --toml chooses has been filled in."""
        if is_typed(context, "config") and (config := context.params["config"]).lower().endswith(".toml"):
            raise InputError(f"--config takes a model's YAML. For upstream's inference settings, give --toml {config}")
        if sum(source is not None for source in (self.text, self.file, self.manifest)) != 1:
            raise InputError("Give one thing to say: TEXT, --file, --manifest or --toml")
        if self.manifest:
            of_one_voice = ["reference_audio", "reference_text", "voice", "toml"]
            refuse_flags(context, of_one_voice, "with --manifest, whose lines name their own voices")
        if not self.file:
            refuse_flags(context, _OF_A_BOOK, "without --file")
        if not (self.file or self.manifest):
            refuse_flags(context, ["format"], "without --file or --manifest. The output's suffix names its format")
            refuse_flags(context, ["encoding"], "without --file or --manifest")
        if not self.subtitles:
            refuse_flags(context, ["timestamps"], "without --subtitles, which hold the words' times")
        if self.reference_audio or self.reference_text is not None:
            refuse_flags(context, ["voice"], "with --reference-audio or --reference-text. Give one voice")
        if not (self.verify or self.toml or (self.reference_audio and self.reference_text is None)):
            refuse_flags(context, ["asr_model"], "without --verify or a clip that has no transcript")
        if self.is_piped:
            of_a_job = ["manifest", "subtitles", "format", "verify", "retake", "list_cues", *_OF_A_BOOK]
            refuse_flags(context, of_a_job, "with --stream or -o -")
        if self._is_to_stdout:
            refuse_flags(context, ["bit_rate"], "with -o -, which writes WAV")
        if not self.is_job:
            refuse_flags(context, ["chunk_store"], "outside a batch job")
        if (cue := min(self.retake or [1])) < 1:
            raise InputError(f"--retake {cue} names no cue: they are counted from 1")
        if self.server:
            of_the_model = sorted(SETTINGS.keys() - OPTIONS - {"lexicon", "model"})
            refuse_flags(context, of_the_model, "with --server. Give it to `f5serve serve`")

    def check_server(self, context: typer.Context, *, is_gateway: bool) -> None:
        if is_gateway:
            refuse_flags(context, ["voices_dir", "key_name"], "with a gateway, which has the voices of --api-key")
            return
        refuse_flags(context, ["api_key"], "without a gateway's URL as --server")
        if self.server:
            refuse_flags(context, ["model"], "with --server. Give it to `f5serve serve`")
