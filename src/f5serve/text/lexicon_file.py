"""A lexicon as users store it: typed as `written = spoken`, or saved by a spreadsheet."""

import csv
import logging
import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.logs import Once
from f5serve.text.files import read_text
from f5serve.text.lexicon import check_side

log = logging.getLogger(__name__)
log.addFilter(Once())

VERSION = 1
_VERSION_LINE = re.compile(r'"?#\s*lexicon version (\d{1,9})"?[,;]*', re.IGNORECASE)
_NO_ENTRY = re.compile(r'#.*|"# .*|(//|;) [^=\t]*|[,;"\s]*|sep=[,;|]?')
_SIGN = re.compile(r"=>(?= )|[=＝\t]")
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_COMMENT = re.compile(r"\t|\s(?:[#＃](?!\d|$)|//|/\*|[;|]\s)")  # but not C#, a closing # or #1
_SECOND_SIGN = {True: re.compile(r"\s[=＝]\s"), False: re.compile(r"[=＝].")}  # by whether the first has spaces
_HEADER = re.compile(
    r"(written|word|term|phrase|text|original|source|from|grapheme|spelling)s?( form| as)?\t"
    r"(spoken|say|pronunciation|pronounced?|replacement|respelling|reading|alias|target|to)s?( form| as)?",
    re.IGNORECASE,
)


def read_lexicon(path: str | Path) -> dict[str, str]:
    """A file's entries. Whatever follows an entry on its line is left out."""
    lines: dict[int, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if (version := _VERSION_LINE.fullmatch(line)) and int(version[1]) > VERSION:
            raise InputError(f"{path} is a version {version[1]} lexicon, and this f5serve reads up to {VERSION}")
        if not _NO_ENTRY.fullmatch(line):
            lines[number] = line
    delimiter = _delimiter(list(lines.values()))
    entries: dict[str, str] = {}
    cut: list[int] = []
    swapped = False
    for number, line in lines.items():
        cells = _csv_cells(line, delimiter) if delimiter else _typed_cells(line)
        written, spoken, *rest = (" ".join(cell.split()) for cell in (*cells, "", ""))
        if not (written and spoken):
            raise InputError(f"{path}, line {number}: expected 'written = spoken', not {line!r:.60}")
        if number == next(iter(lines)):
            swapped = bool(_HEADER.fullmatch(f"{spoken}\t{written}")) and (bool(delimiter) or "=" not in line)
            if swapped or _HEADER.fullmatch(f"{written}\t{spoken}"):
                continue
        if swapped:
            written, spoken = spoken, written
        for side in (written, spoken):
            check_side(side, f"{path}, line {number}")
        if entries.setdefault(written, spoken) != spoken:
            raise InputError(f"{path}, line {number}: {written!r} is already spoken as {entries[written]!r}")
        if any(rest):
            cut.append(number)
    if cut:
        whole = Path(path).absolute()
        log.info("Ignoring a comment or third column on %d line(s) of %s, first on line %d", len(cut), whole, cut[0])
    return entries


def _delimiter(lines: list[str]) -> str | None:
    """A CSV file's. Most lines have it, and none is typed with a sign before it."""
    if all(_SIGN.search(line) for line in lines):
        return None
    mark = max(";,|", key=lambda mark: sum(mark in line for line in lines))
    is_typed = any(re.search(r"[=\t]", line.partition(mark)[0]) for line in lines if not line.startswith('"'))
    return mark if not is_typed and 2 * sum(mark in line for line in lines) > len(lines) else None


def _csv_cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return []


def _typed_cells(line: str) -> list[str]:
    """The written side, the spoken side and the rest."""
    if _QUOTED.fullmatch(whole := line.rstrip(",;")):  # a sheet of one column
        line = _unquoted(whole)
    elif line.endswith((",,", ";;")):
        line = whole
    first = re.match(rf"{_QUOTED.pattern}(?=\t)", line)
    if not (sign := _SIGN.search(line, first.end() if first else 1)):
        return []
    # A tab may only line the signs up.
    written, after = line[: sign.start()].strip(), line[sign.end() :].strip().lstrip("= \t").strip()
    cell = _QUOTED.match(after)
    start = cell.end() if cell else 1
    spaced = line[sign.start() - 1].isspace()
    ends = [_COMMENT.search(after, start), None if sign[0] == "\t" else _SECOND_SIGN[spaced].search(after, start)]
    end = min((found.start() for found in ends if found), default=len(after))
    sides = [written, after[:end].strip()]
    if all(map(_QUOTED.fullmatch, sides)):
        sides = [_unquoted(side) for side in sides]
    elif sign[0] == "\t":  # a spreadsheet quotes only the cells that need it
        sides = [_unquoted(side) if re.search('[,;"=\t]', side[1:-1]) else side for side in sides]
    return [*sides, after[end:]]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
