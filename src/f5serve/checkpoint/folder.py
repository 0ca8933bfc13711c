"""A model whose files have published names, in a folder on this host or on the hub."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError


@dataclass(frozen=True)
class Folder:
    kind: str  # of model, for messages
    root: Source  # on the hub, the top of a repository has an empty name
    needed: tuple[str, ...]  # the smallest first, so that a fault shows early
    stand_ins: Mapping[str, Source] = field(default_factory=dict)  # files that take the place of some of those

    @property
    def name(self) -> str:
        return self.root.repo.partition("/")[2] if isinstance(self.root, HubFile) else self.root.name

    def file(self, name: str) -> Path:
        return self.files(name)[0]

    def files(self, *names: str) -> list[Path]:
        """Found or downloaded. A failure lists every file that is missing."""
        wanted = [self._source(name) for name in names]
        if missing := [str(source) for source in wanted if isinstance(source, Path) and not source.is_file()]:
            lacks = ", ".join(file.removeprefix(f"{self.root}/") for file in missing)
            raise InputError(f"The {self.kind} model in {self.root} lacks {lacks}")
        return hub.fetch(wanted, later=[self._source(name) for name in self.needed if name not in names])

    def _source(self, name: str) -> Source:
        return self.stand_ins.get(name) or within(self.root, name)


def root_of(model: str) -> Source:
    """Of a folder's path, or of an address such as hf://org/repo or hf://org/repo/folder."""
    if not model.startswith(hub.SCHEME):
        return Path(model).expanduser().absolute()
    parts = model.removeprefix(hub.SCHEME).rstrip("/").split("/")
    if len(parts) < 2 or not hub.is_well_formed(parts):
        raise InputError(f"{model} does not name a model on the hub. Write it as {hub.SCHEME}org/repo")
    return HubFile("/".join(parts[:2]), "/".join(parts[2:]))


def within(root: Source, name: str) -> Source:
    return HubFile(root.repo, Path(root.name, name).as_posix()) if isinstance(root, HubFile) else root / name
