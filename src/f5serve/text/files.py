"""The one reader of text files that users bring."""

import logging
import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_TEXT_FILE_BYTES
from f5serve.core.logs import Once

log = logging.getLogger(__name__)
log.addFilter(Once())

_ADVICE = "Save it as UTF-8, or give `say` the --encoding of a book or manifest"
_FORMATS = {  # that chardet misses, or names obscurely
    rb"(\xef\xbb\xbf)?\s*{\\rtf": "an RTF document",
    rb"%PDF-\d\.\d *[\r\n%]": "a PDF document",
    rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.*(word/document|xl/workbook)\.xml": "a Word or Excel document",
}
_MISLEADING = re.compile(  # what chardet is not shown. Lengths are even, to keep UTF-16 in step
    rb"\x1b\[|\A(GI(?=F8[^\0]*\Z)|%P(?=DF))"  # colour codes and first words that it takes for signs of a binary
    rb"|([\t-~])\2{3}|(?<=[\t-~]{20})[\t-~]{10}(?=[\t-~]{20})"  # rules and long runs of ASCII, which drown the accents
)
# A page up to its declaration, which chardet reads in the first 4 KiB, and so is shown whole.
_DECLARING = re.compile(rb"(?is).{0,4096}<(meta|\?xml)\b[^<>]{0,200}(charset|encoding)[^<>]{0,200}>")
# Each would win over a common encoding that shares most of its characters.
_EXCLUDED = (
    "utf-7",
    "hz",
    "cp437",
    "cp775",
    "hp-roman8",
    *(f"iso8859-{part}" for part in (1, 4, 8, 10, 13, 14, 15, 16)),
)
_NO_EVIDENCE = bytes(range(128)) + "‘’“”«»–—…çÇëË".encode("cp1252")  # chardet takes Albanian for Lithuanian
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_WINDOWS_LINE_END = re.compile(r"\r(?<!\r\r)\r*\n")  # tried only at the start of a run of returns


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """A file's text, with no byte-order mark and "\\n" for every line end. `encoding` is detected unless given."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_FILE_BYTES + 1)  # a pipe or a device does not say how long it is
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} is too large: the limit for a text file is {MAX_TEXT_FILE_BYTES // 2**20} MiB")
    used = _detect(path, data, encoding)
    try:
        text = data.decode(used)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not plain text in {used}: line {line} has other bytes. {_ADVICE}") from None
    except (LookupError, ValueError):
        raise InputError(f"{used!r:.40} is not a text encoding, such as utf-8, windows-1250 or gbk") from None
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{path} is not plain text: line {line} has the control character {control[0]!r}. {_ADVICE}")
    if not data.endswith(text.encode(errors="replace")):  # as UTF-8 and ASCII do, under any name
        log.warning("Reading %s as %s", Path(path).absolute(), used)
    # Files that were joined keep their marks inside, and DOS tools end a file with Ctrl-Z.
    return _WINDOWS_LINE_END.sub("\n", text.replace("\ufeff", "").rstrip("\x1a")).replace("\r", "\n")


def _detect(path: str | Path, data: bytes, given: str | None) -> str:
    import chardet  # it takes a tenth of a second, and most commands read no file

    head = declaring[0] if (declaring := _DECLARING.match(data)) else b""
    best, *_ = guesses = chardet.detect_all(
        head + _MISLEADING.sub(b"", data[len(head) :].rstrip(b"\x1a")),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME,
        max_bytes=MAX_TEXT_FILE_BYTES,
        exclude_encodings=_EXCLUDED,
        compat_names=False,
    )
    name, score, kind = best["encoding"], best["confidence"], best["mime_type"]
    known = next((known for start, known in _FORMATS.items() if re.match(start, data)), None)
    if known or (not name and kind != "application/octet-stream"):
        raise InputError(f"{path} is not plain text, but {known or kind}. Give a text file, saved as UTF-8")
    if given or (name and name.startswith(("utf", "ascii"))):
        return given or str(name)
    lenient = data.decode(errors="replace")
    if not name or len(lenient) - len(lenient.encode("ascii", "ignore")) > 2 * lenient.count("\ufffd"):
        return "utf-8"  # binary, or damaged: decoding names the first bad line
    # Windows-1252 keeps close calls, which chardet often gets wrong. Prose scores higher than a word list or a phrase.
    western = next((guess["confidence"] for guess in guesses if guess["encoding"] == "cp1252"), 0)
    if score >= 0.16:
        return name if score > western + (0.03 if name == "mac-roman" else 0.08) else "cp1252"
    accents = len(data.translate(None, _NO_EVIDENCE))
    is_doubtful = not western or score > (western + 0.04 if accents >= 30 else 6 * western + 0.02)
    if name != "cp1252" and accents and is_doubtful:
        raise InputError(f"The encoding of {path} is unclear, and may be {name}. {_ADVICE}")
    return "cp1252"
