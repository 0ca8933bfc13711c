"""The one reader of text files that users bring."""

import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_TEXT_FILE_BYTES

# Offered more code pages, a detector misreads about one short Windows-1252 lexicon in four.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ESCAPES = bytes.maketrans(b"\x1a\x1b\x1c\x1d\x1e\x1f", b"######")  # colour codes and Ctrl-Z are no sign of a binary
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_WINDOWS_LINE_END = re.compile(r"\r(?<!\r\r)\r*\n")  # tried only at the start of a run of returns
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a Unicode or Windows-1252 file, with no byte-order mark and "\\n" for every line end."""
    import chardet  # it takes a tenth of a second, and most commands read no file

    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_FILE_BYTES + 1)  # a pipe or a device does not say how long it is
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} is too large: the limit for a text file is {MAX_TEXT_FILE_BYTES // 2**20} MiB")
    if encoding:
        try:
            return _tidy(data.decode(encoding))
        except (LookupError, ValueError) as error:
            raise InputError(f"cannot read {path} as {encoding}: {error}") from None
    found = chardet.detect(
        data.translate(_ESCAPES), max_bytes=MAX_TEXT_FILE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )
    try:
        text = data.decode(found["encoding"]) if found["encoding"] else None
    except UnicodeDecodeError:
        text = None
    if text is None or _CONTROL.search(text) or (found["encoding"] == "cp1252" and _is_gibberish(data)):
        raise InputError(
            f"{path} is not plain text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. Save it as UTF-8"
        )
    return _tidy(text)


def _tidy(text: str) -> str:
    # Files that were joined keep their marks inside, and DOS tools end a file with Ctrl-Z.
    return _WINDOWS_LINE_END.sub("\n", text.replace("\ufeff", "").rstrip("\x1a")).replace("\r", "\n")


def _is_gibberish(data: bytes) -> bool:
    """Windows-1252 accepts nearly any bytes, so refuse whole words of accents, and UTF-8 with a few stray bytes."""
    runs = _HIGH_RUN.findall(data)
    another_script = sum(len(run) for run in runs if len(run) > 3) > max(8, len(data) // 10)
    return another_script or len(_NOT_ASCII.findall(data.decode(errors="ignore"))) > len(runs) / 2
