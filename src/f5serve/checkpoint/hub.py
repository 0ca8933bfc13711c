"""Files on the Hugging Face hub: their addresses, their local copies and their download."""

import logging
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from f5serve.core.errors import InputError, SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.settings import cache_dir

with needs_extra("server", "Loading a model"):
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

log = logging.getLogger(__name__)

SCHEME = "hf://"
PROGRESS_SECONDS = 5.0


def models_dir() -> Path:
    """Where a host that cannot reach the hub is given its files."""
    return cache_dir() / "models"


def is_well_formed(parts: list[str]) -> bool:
    """Whether an address with these parts names a repository, and stays inside it."""
    return all(re.fullmatch(r"\w[\w.-]*", part) for part in parts[:2]) and not {"", ".", ".."} & set(parts)


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str  # within the repository

    @classmethod
    def parse(cls, address: str) -> "HubFile":
        parts = address.removeprefix(SCHEME).split("/")
        if len(parts) < 3 or not is_well_formed(parts):
            raise InputError(f"{address} does not name a file on the hub. Write it as {SCHEME}org/repo/file")
        return cls("/".join(parts[:2]), "/".join(parts[2:]))

    def __str__(self) -> str:
        return f"{SCHEME}{self.repo}/{self.name}"

    def beside(self, name: str) -> "HubFile":
        return HubFile(self.repo, (Path(self.name).parent / name).as_posix())

    @property
    def placed(self) -> Path:
        """Where a user puts a copy that they fetched themselves."""
        return models_dir() / self.repo / self.name

    def local(self) -> Path | None:
        """The copy on this host, found without the network so that a restart never waits for it."""
        if self.placed.is_file():
            return self.placed
        cached = try_to_load_from_cache(self.repo, self.name)
        return Path(cached) if isinstance(cached, str) else None

    def is_smaller_than(self, size: int) -> bool:
        """False if the hub does not say."""
        try:
            return (get_hf_file_metadata(hf_hub_url(self.repo, self.name)).size or size) < size
        except Exception:  # the hub client raises its HTTP library's errors as well as its own
            return False

    def download(self) -> Path:
        log.info("Downloading %s", self)
        done = threading.Event()
        threading.Thread(target=self._log_progress, args=(done,), daemon=True).start()
        try:
            return Path(hf_hub_download(self.repo, self.name))
        finally:
            done.set()

    def _log_progress(self, done: threading.Event) -> None:
        """For a log such as a container's. The hub client draws its bar only on a terminal."""
        folder = Path(constants.HF_HUB_CACHE, f"models--{self.repo.replace('/', '--')}")
        while not (done.wait(PROGRESS_SECONDS) or sys.stderr.isatty()):
            with suppress(OSError, ValueError):  # it has not begun, or has just ended
                newest = max((file.stat() for file in folder.rglob("*.incomplete")), key=lambda file: file.st_mtime)
                log.info("Downloading %s: %.0f MB so far", self.name, newest.st_size / 1e6)


Source = Path | HubFile


def fetch(sources: Iterable[Source], later: Iterable[Source] = ()) -> list[Path]:
    """Each source's file on this host. A failure lists every file still missing, so one trip fetches them all.

    That includes the files that may be needed `later`.
    """
    sources = list(sources)
    try:
        return [source if isinstance(source, Path) else source.local() or source.download() for source in sources]
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        raise _download_failed([*sources, *later], error) from error


def first_present(candidates: list[HubFile], weights: HubFile) -> HubFile | None:
    """The first of these small optional files that the repository of `weights` has."""
    for candidate in candidates:
        if candidate.local():
            return candidate
        known_absent = try_to_load_from_cache(candidate.repo, candidate.name) is not None
        if known_absent or weights.placed.is_file():
            continue
        try:
            candidate.download()
            return candidate
        except Exception as error:
            not_found = getattr(getattr(error, "response", None), "status_code", None) == 404
            if not (not_found or weights.local()):
                advice = (
                    f"Put the repository's vocab.txt, and its config.yaml if it has one, in {weights.placed.parent}"
                )
                raise SetupError(f"{_download_failed([weights], error)}\n{advice}") from error
    return None


def _download_failed(sources: list[Source], error: BaseException) -> SetupError:
    while error.__cause__ is not None:  # the client wraps every cause in one "check your connection"
        error = error.__cause__
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    missing = [source for source in sources if isinstance(source, HubFile) and not source.local()]
    steps = "".join(f"\n  {hf_hub_url(file.repo, file.name)}\n    to {file.placed}" for file in missing)
    return SetupError(
        f"The download from the Hugging Face hub failed: {reason}\n"
        f"Check the address and the network, and set HF_TOKEN for a private repository. Or fetch by hand:{steps}"
    )
