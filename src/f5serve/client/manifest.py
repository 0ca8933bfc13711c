"""Lists of things to say: `utt|prompt_text|prompt_wav|gt_text` manifests, and LibriSpeech-PC's tab-separated lists."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.text.files import read_text
from f5serve.text.screening import screen

COLUMNS = ("utt", "prompt_text", "prompt_wav", "gt_text")
MAX_ID_BYTES = 200  # with a suffix, within every file system's limit on a name

_AUDIO_SUFFIX = re.compile(r"\.(wav|flac|mp3|ogg|opus|m4a|aac|webm)$", re.IGNORECASE)
_LIBRISPEECH_ID = re.compile(r"(\d+)-(\d+)-\d+")
_LIBRISPEECH_COLUMNS = 6  # id, seconds and text of the prompt, then of the target


@dataclass(frozen=True)
class Utterance:
    id: str  # a plain file name, without a suffix
    prompt_text: str
    prompt_audio: Path | bytes  # a file, or a file's contents
    text: str


def read_manifest(path: Path, audio_root: Path | None = None, encoding: str | None = None) -> list[Utterance]:
    """An error names the first bad line. Audio is found under `audio_root`, or else beside `path`."""
    root = audio_root or path.parent
    utterances: list[Utterance] = []
    lines_by_id: dict[str, int] = {}
    for number, line in enumerate(read_text(path, encoding).split("\n"), start=1):
        fields = [field.strip() for field in line.split("|")]
        if not any(fields) or tuple(field.lower() for field in fields[: len(COLUMNS)]) == COLUMNS:
            continue
        try:
            utterance = _read_librispeech(line, root) if _is_librispeech(line) else _read_fields(fields, root)
            screen(utterance.prompt_text, "prompt_text")
            screen(utterance.text, "gt_text")
            first = lines_by_id.setdefault(utterance.id.casefold(), number)  # some file systems ignore case
            if first != number:
                raise InputError(f"the id {utterance.id!r} is already used on line {first}")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        utterances.append(utterance)
    if not utterances:
        raise InputError(f"{path} has no entries. Each line must read {'|'.join(COLUMNS)}")
    return utterances


def file_stem(utterance_id: str) -> str:
    """The id without folders or an audio suffix, so that its file stays in the output folder."""
    stem = _AUDIO_SUFFIX.sub("", re.split(r"[/\\:]", utterance_id)[-1]).strip()
    if not stem.strip(".") or any(unicodedata.category(character) in ("Cc", "Cs") for character in stem):
        raise InputError(f"the id {utterance_id!r:.60} cannot name a file")
    if len(stem.encode()) > MAX_ID_BYTES:
        raise InputError(f"the id {utterance_id!r:.60} is longer than {MAX_ID_BYTES} bytes")
    return stem


def _read_fields(fields: list[str], root: Path) -> Utterance:
    while len(fields) > len(COLUMNS) and not fields[-1]:
        fields.pop()
    if len(fields) not in (4, 5):
        raise InputError(f"expected {'|'.join(COLUMNS)} and an optional gt_wav, but found {len(fields)} field(s)")
    if len(fields) == 5 and not _AUDIO_SUFFIX.search(fields[4]):
        raise InputError(f"the fifth field must be an audio file, not {fields[4]!r:.60}. Text cannot contain '|'")
    for column, value in zip(COLUMNS, fields, strict=False):
        if not value:
            raise InputError(f"{column} is empty")
    return Utterance(file_stem(fields[0]), fields[1], _find_audio(root, fields[2]), fields[3])


def _is_librispeech(line: str) -> bool:
    return "\t" in line and "|" not in line and bool(_LIBRISPEECH_ID.fullmatch(line.split("\t")[0].strip()))


def _read_librispeech(line: str, root: Path) -> Utterance:
    fields = [field.strip() for field in line.strip().split("\t")]
    if len(fields) != _LIBRISPEECH_COLUMNS or not all(fields):
        raise InputError(f"a LibriSpeech-PC line has {_LIBRISPEECH_COLUMNS} tab-separated fields, none of them empty")
    prompt_id, _, prompt_text, target_id, _, text = fields
    speaker, chapter, _ = prompt_id.split("-")
    return Utterance(
        file_stem(target_id), prompt_text, _find_audio(root, f"{speaker}/{chapter}/{prompt_id}.flac"), text
    )


def _find_audio(root: Path, name: str) -> Path:
    for spelling in (name, name.replace("\\", "/")):  # the second, for a manifest written on Windows
        try:
            if (path := root / Path(spelling).expanduser()).is_file():
                return path
        except (OSError, RuntimeError):  # too long for a path, as when two columns are swapped
            break
    raise InputError(f"there is no audio file {name!r:.120} in {root.absolute()}")
