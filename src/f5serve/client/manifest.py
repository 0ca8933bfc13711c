"""Lists of things to say: `utt|prompt_text|prompt_wav|gt_text` manifests, and LibriSpeech-PC's tab-separated lists."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.text.files import read_text
from f5serve.text.screening import screen

COLUMNS = ("utt", "prompt_text", "prompt_wav", "gt_text")
MAX_ID_BYTES = 200  # with a suffix, within every file system's limit on a name

_AUDIO_SUFFIX = re.compile(r"\.(wav|flac|mp3|ogg|opus|m4a|aac|webm)$", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r"""\s*"?sep=([|\t,;])"?[|\t,; ]*$""", re.IGNORECASE | re.MULTILINE)
_QUOTED_LINE = re.compile(r'"([^"]*(?:""[^"]*)*)"[,;\s]*')
_LIBRISPEECH_ID = re.compile(r"(\d+)-(\d+)-\d+")
_LIBRISPEECH_COLUMNS = 6  # id, seconds and text of the prompt, then of the target


@dataclass(frozen=True)
class Utterance:
    id: str  # a plain file name, without a suffix
    prompt_text: str
    prompt_audio: Path | bytes  # a file, or a file's contents
    text: str


def read_manifest(
    path: Path,
    audio_root: Path | None = None,
    encoding: str | None = None,
    needs_transcript: Callable[[], bool] = lambda: True,
) -> list[Utterance]:
    """An error names the first bad line. Audio is found under `audio_root`, or else beside `path`."""
    root = audio_root or path.parent
    utterances: list[Utterance] = []
    lines_by_id: dict[str, int] = {}
    header: list[str] = []
    delimiter, rows = _rows(read_text(path, encoding))
    for number, cells in rows:
        if _is_header(cells):
            header = _names(cells)
            continue
        fields = [cell.strip() for cell in cells]
        if not any(fields):
            continue
        try:
            if len(cells) == 1 and _is_librispeech(cells[0]):
                utterance = _read_librispeech(cells[0], root)
            else:
                utterance = _read_fields(_in_order(fields, header), root, delimiter, needs_transcript)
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


def _rows(text: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter, and each row's first line number and cells.

    Quotation marks are text, unless the file shows that they are CSV's.
    """
    stated = _SEPARATOR_LINE.match(text)
    lines = [_unwrapped(line) for line in (text.replace(stated[0].strip(" \n"), "", 1) if stated else text).split("\n")]
    delimiter = stated[1] if stated else _delimiter(next((line for line in lines if re.search(r"\w", line)), ""))
    plain = [line.split(delimiter) for line in lines]
    with suppress(csv.Error):
        rows = list(_csv_rows(lines, delimiter))
        is_csv = stated or delimiter != "|" or any(_needed_quotes(cells, plain[number - 1]) for number, cells in rows)
        if is_csv and not any(_holds_row(cell, delimiter) for _, cells in rows for cell in cells):
            return delimiter, rows
    return delimiter, [(number, _line_cells(line, delimiter)) for number, line in enumerate(lines, 1)]


def _line_cells(line: str, delimiter: str) -> list[str]:
    """In a file that is not CSV throughout, a line that quotes its delimiters is not blamed for another's fault."""
    plain = line.split(delimiter)
    if delimiter == "|":
        return plain
    with suppress(csv.Error):
        [(_, cells)] = _csv_rows([line], delimiter)
        if len(COLUMNS) <= len(cells) < len(plain):
            return cells
    return plain


def _unwrapped(line: str) -> str:
    """A spreadsheet that was not told of the bars quotes a whole line as one cell, or pads it with empty ones."""
    if line.count("|") < len(COLUMNS) - 1:
        return line if line.strip(",;") else ""
    if quoted := _QUOTED_LINE.fullmatch(line):
        return quoted[1].replace('""', '"')
    return line.rstrip(",;") if line.endswith((",,", ";;")) else line.rstrip(" ")


def _delimiter(first_line: str) -> str:
    for delimiter in "\t;,":
        with suppress(csv.Error):
            cells = next(csv.reader([first_line], delimiter=delimiter))
            # The clip is the third cell, or a later one if the transcript lacks the quotes that it needs.
            clip = next((cell for cell in cells[2:-1] if _AUDIO_SUFFIX.search(cell.strip())), None)
            if (clip and "|" not in cells[0] + clip) or _is_header(cells):
                return delimiter
    return "|"


def _csv_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _needed_quotes(cells: list[str], plain: list[str]) -> bool:
    """Whether a row quotes what nobody would by hand: a name, a path, or a cell with a mark, bar or line end in it."""
    typed = {cell.strip() for cell in plain}
    quoted = {column: cell for column, cell in enumerate(cells) if cell.strip() and cell.strip() not in typed}
    return len(cells) >= len(COLUMNS) and any(
        column in (0, 2) or set(cell) & set('"|\n') for column, cell in quoted.items()
    )


def _holds_row(cell: str, delimiter: str) -> bool:
    """A mark that was typed, and not closed on its line, takes in the lines below it."""
    parts = cell.split(delimiter)
    return "\n" in cell and len(parts) > 1 and (delimiter == "|" or any(map(_AUDIO_SUFFIX.search, parts[:-1])))


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('",;').lower().replace(" ", "_") for cell in cells]


def _is_header(cells: list[str]) -> bool:
    return set(COLUMNS) <= set(_names(cells))


def _in_order(fields: list[str], header: list[str]) -> list[str]:
    """A header may move the columns, and name others, which are left out."""
    if not header:
        return fields
    places = [header.index(column) for column in COLUMNS]
    named = {place for place, name in enumerate(header) if name not in ("", "gt_wav") and len(fields) >= len(header)}
    rest = [field for place, field in enumerate(fields) if place not in named and place not in places and field]
    return [fields[place] for place in places if place < len(fields)] + rest


def _read_fields(fields: list[str], root: Path, delimiter: str, needs_transcript: Callable[[], bool]) -> Utterance:
    while len(fields) > len(COLUMNS) and not fields[-1]:
        fields.pop()
    if len(fields) == 1 and re.fullmatch(r"[\w ]+(?:[,;\t][\w ]+){3,}", fields[0]):
        raise InputError(f"a header must name the columns {', '.join(COLUMNS)}, not {fields[0]!r:.80}")
    advice = f'If a text holds {delimiter!r}, quote its cell: put " at each end, and double any " inside'
    if len(fields) not in (4, 5):
        columns = (", " if delimiter == "\t" else delimiter).join(COLUMNS)
        fault = f"expected {columns} and an optional gt_wav, but found {len(fields)} field(s)"
        raise InputError(f"{fault}. {advice}" if len(fields) > len(COLUMNS) else fault)
    if len(fields) == 5 and not _AUDIO_SUFFIX.search(fields[4]):
        raise InputError(f"the fifth field must be an audio file, not {fields[4]!r:.60}. {advice}")
    for column, value in zip(COLUMNS, fields, strict=False):
        if not value and (column != "prompt_text" or needs_transcript()):
            raise InputError(f"{column} is empty")
    return Utterance(file_stem(fields[0]), fields[1], _find_audio(root, fields[2]), fields[3])


def _is_librispeech(line: str) -> bool:
    return "\t" in line and bool(_LIBRISPEECH_ID.fullmatch(line.split("\t")[0].strip()))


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
