"""A book's picture, in one of the two formats that audio files can hold."""

from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_COVER_BYTES

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")


def read_cover(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return checked_cover(file.read(MAX_COVER_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read the cover {str(path)!r}: {error.strerror}") from error


def checked_cover(picture: bytes, name: str) -> bytes:
    if not picture.startswith(_SIGNATURES):
        raise InputError(f"the cover {name!r:.200} is not a JPEG or PNG picture")
    if len(picture) > MAX_COVER_BYTES:
        raise InputError(f"the cover {name!r:.200} is too large: the limit is {MAX_COVER_BYTES // 2**20} MiB")
    return picture
