"""The one reader of text files that users bring."""

import codecs
import os
import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_TEXT_FILE_BYTES

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKED = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_WINDOWS_LINE_END = re.compile(r"\r(?<!\r\r)\r*\n")  # tried only at the start of a run of returns
_BLOCK = 2**20
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_UTF8_LETTER = re.compile(r"[^\x00-\x7f\ufffd]")


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with no byte-order mark and "\\n" for every line end."""
    try:
        data = _read(Path(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    text = _decode(data)
    if text is None or _CONTROL.search(text):
        raise InputError(f"{path} is not plain text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8")
    # Files that were joined keep their marks inside, and DOS tools end a file with Ctrl-Z.
    return _WINDOWS_LINE_END.sub("\n", text.replace("\ufeff", "").rstrip("\x1a")).replace("\r", "\n")


def _read(path: Path) -> bytes:
    """A block at a time, since a pipe or a device does not say how long it is."""
    data = bytearray()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while max(size, len(data)) <= MAX_TEXT_FILE_BYTES:
            if not (block := file.read(_BLOCK)):
                return bytes(data)
            data += block
    raise InputError(f"{path} is too large: the limit for a text file is {MAX_TEXT_FILE_BYTES // 2**20} MiB")


def _decode(data: bytes) -> str | None:
    encoding = next((name for mark, name in _MARKED if data.startswith(mark)), None)
    if encoding is None and b"\0" in data:  # the high bytes of UTF-16's spaces, line ends and Latin letters
        encoding = "utf-16-be" if data[0::2].count(0) > data[1::2].count(0) else "utf-16-le"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        return None if encoding else _decode_western(data)


def _decode_western(data: bytes) -> str | None:
    """Windows-1252 accepts nearly any bytes, so first rule out what it would turn into gibberish."""
    runs = _HIGH_RUN.findall(data)
    another_script = sum(len(run) for run in runs if len(run) > 3) > max(8, len(data) // 10)
    damaged_utf8 = len(_UTF8_LETTER.findall(data.decode("utf-8", "replace"))) > len(runs) / 2
    if another_script or damaged_utf8:
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None
