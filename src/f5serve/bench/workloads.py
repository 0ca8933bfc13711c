"""What a benchmark asks for: one request, a manifest, a data set, or text that ships with the package."""

from dataclasses import dataclass
from pathlib import Path

from f5serve import demo
from f5serve.bench.data_sets import read_data_set
from f5serve.bench.settings import Source
from f5serve.bench.standard import STANDARD_SECONDS, standard_entry
from f5serve.client.manifest import Entry, read_manifest
from f5serve.core.clip import choose_clip


@dataclass(frozen=True)
class Workload:
    name: str  # part of each file name
    entries: list[Entry]
    duration: float | None = None  # seconds of speech that each request asks for
    upstream_name: str | None = None  # in the names of upstream's files, where it is not `name`


def load_workload(source: Source, otherwise: str | None = None) -> Workload:
    """The chosen workload. With none chosen, the bundled one named `otherwise`, else the default data set."""
    split = "".join(c if c.isalnum() or c in "-_" else "_" for c in source.split_name)  # as in test[:10%]
    if source.target_text:
        audio, transcript = choose_clip(source.reference_audio, source.reference_text or None)
        return Workload("single", [Entry("test", transcript, audio, source.target_text)], upstream_name=split)
    if manifest := source.manifest_path:
        return Workload(manifest.stem, read_manifest(manifest, source.audio_root)[: source.limit])
    names_data_set = (source.huggingface_dataset, source.split_name) != (Source.huggingface_dataset, Source.split_name)
    bundled = source.workload or (None if names_data_set else otherwise)
    if bundled == "standard":
        return Workload(bundled, [standard_entry()], STANDARD_SECONDS)
    if bundled:
        return Workload(bundled, _passages(bundled)[: source.limit])
    return Workload(split, read_data_set(source.huggingface_dataset, source.split_name, source.limit))


def _passages(unit: str) -> list[Entry]:
    """The file has a sentence a line, and a blank line between paragraphs."""
    content = Path(__file__).with_name("passages.txt").read_text(encoding="utf-8")
    texts = [" ".join(part.split()) for part in content.strip().split("\n\n" if unit == "paragraphs" else "\n")]
    audio, transcript = demo.clip()
    return [Entry(f"{number:02}", transcript, audio, text) for number, text in enumerate(filter(None, texts), start=1)]
