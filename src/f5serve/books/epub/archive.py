"""The files inside an EPUB, each read only if it is whole, unencrypted and within the limits."""

import posixpath
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from f5serve.books.epub.xml import parse_xml
from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_EPUB_BYTES, MAX_EPUB_FILE_BYTES

_SIGNATURE = b"mimetypeapplication/epub+zip"
_ENCRYPTION = "META-INF/encryption.xml"
_RIGHTS = {"META-INF/rights.xml", "META-INF/sinf.xml", "rights.xml"}  # some shops list no encrypted files
_HAS_PASSWORD, _HAS_UTF8_NAME = 0x1, 0x800  # ZIP's flags
_DAMAGE = (BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


def is_epub(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                if file.read(30 + len(_SIGNATURE))[30:] == _SIGNATURE:
                    return True
    return path.suffix.lower() == ".epub"


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    """An InputError in the block is the cause for which the book is refused."""
    try:
        with _unzipping("it is no whole ZIP archive"):
            zipped = ZipFile(path)
        with zipped:
            yield Archive(zipped)
    except InputError as error:
        raise InputError(f"Cannot read the EPUB {path}: {error}") from None
    except IsADirectoryError as error:
        raise InputError(
            f"Cannot read the EPUB {path}: it is a folder, as Apple Books keeps them. Zip the files inside it"
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read the EPUB {path}: {error.strerror or error}") from error


class Archive:
    def __init__(self, zipped: ZipFile) -> None:
        self._zipped, self._unpacked = zipped, 0
        self._files = {_name(info): info for info in zipped.infolist()}
        self._alike = {_folded(name): name for name in self._files}
        self._encrypted: set[str] = set()
        if _ENCRYPTION in self._files:  # it lists obfuscated fonts too, which are never read
            listed = self.xml(_ENCRYPTION).iter("cipherreference")
            self._encrypted = {self.resolve("", each.get("uri", "")) for each in listed}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def resolve(self, base: str, href: str) -> str:
        """The name that a link in the file `base` leads to. A URL, or a path that climbs out, is then no file's."""
        path = href.partition("#")[0]
        if not path:
            return base
        name = posixpath.normpath(posixpath.join(posixpath.dirname(base), unquote(path))).lstrip("/")
        if "://" in path:
            return path
        return name if name in self._files else self._alike.get(_folded(name), name)

    def read(self, name: str) -> bytes:
        shown = f"{name!r:.200}"
        if name.startswith("../") or "://" in name:
            raise InputError(f"it refers to {shown}, which is outside the book and is not fetched")
        if not (info := self._files.get(name)):
            raise InputError(f"it is damaged: it has no {shown}")
        if info.flag_bits & _HAS_PASSWORD:
            raise InputError("it is encrypted with a password")
        if name in self._encrypted:
            raise InputError(f"it is encrypted (DRM), as {_ENCRYPTION} says of {shown}. Use a copy without DRM")
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # the others cannot be unpacked within a limit
            raise InputError(f"it is damaged: {shown} is compressed in a way that EPUB does not allow")
        if info.file_size > MAX_EPUB_FILE_BYTES:
            size, limit = info.file_size / 2**20, MAX_EPUB_FILE_BYTES // 2**20
            raise InputError(f"it is too large: {shown} unpacks to {size:,.1f} MiB, and the limit is {limit} MiB")
        self._unpacked += info.file_size
        if self._unpacked > MAX_EPUB_BYTES:
            raise InputError(
                f"it is too large: its pages unpack to more than the limit of {MAX_EPUB_BYTES // 2**20} MiB"
            )
        with _unzipping(f"{shown} cannot be unpacked"), self._zipped.open(info) as file:
            return file.read(info.file_size + 1)  # with no number, a file that lies about its size is unpacked whole

    def xml(self, name: str) -> Element:
        data = self.read(name)
        if (rights := _RIGHTS & self._files.keys()) and b"<" not in data.lstrip()[:8]:
            raise InputError(f"it is encrypted (DRM), as {min(rights)} says. Use a copy without DRM")
        return parse_xml(data, name)


@contextmanager
def _unzipping(fault: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"it is damaged: {fault} ({error!s:.200})") from None


def _name(info: ZipInfo) -> str:
    """EPUB's names are UTF-8, whether or not the program that zipped them said so."""
    name = info.filename
    return name if info.flag_bits & _HAS_UTF8_NAME else info.orig_filename.encode("cp437").decode(errors="replace")


def _folded(name: str) -> str:
    """A book that was made on Windows or macOS may spell a name in two ways."""
    return unicodedata.normalize("NFC", name[:1_000].replace("\\", "/")).casefold()
