"""What a benchmark asks for: one request, a manifest, a data set, or text that ships with the package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from f5serve import demo
from f5serve.bench.settings import Source
from f5serve.bench.standard import NEW_SECONDS, standard_utterance
from f5serve.client.manifest import Utterance, file_stem, read_manifest
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.streaming.model_info import F5_TTS, ModelInfo

_COLUMNS = ("id", "prompt_text", "prompt_audio", "target_text")  # of a data set, as in yuekai/seed_tts
_SENTENCE_COUNTS = {"replies": (1, 2, 3), "paragraphs": (5, 6, 7, 8)}


@dataclass(frozen=True)
class Workload:
    name: str  # part of each file name
    utterances: list[Utterance]
    duration: float | None = None  # seconds of speech that each request asks for
    upstream_name: str | None = None  # in the names of upstream's files, where it is not `name`


def load_workload(
    source: Source, otherwise: str | None = None, info: ModelInfo = F5_TTS, *, through_gateway: bool = False
) -> Workload:
    """The chosen workload. With none chosen, the bundled one named `otherwise`, else the default data set.

    Over gRPC, "paragraphs" are the bundled file's own, so that stored reports can still be compared with new ones.
    """
    split = "".join(c if c.isalnum() or c in "-_" else "_" for c in source.split_name)  # as in test[:10%]
    audio, transcript = (source.reference_audio, source.reference_text) if source.reference_audio else demo.clip()
    if source.target_text:
        return Workload("single", [Utterance("test", transcript, audio, source.target_text)], upstream_name=split)
    if manifest := source.manifest_path:
        return Workload(manifest.stem, read_manifest(manifest, source.audio_root)[: source.limit])
    names_data_set = (source.huggingface_dataset, source.split_name) != (Source.huggingface_dataset, Source.split_name)
    bundled = source.workload or (None if names_data_set else otherwise)
    if bundled == "standard":
        duration = None if "duration" in info.refused_options else NEW_SECONDS  # a language model chooses its own
        return Workload(bundled, [standard_utterance(info)], duration)
    if bundled:
        mixed = bundled == "replies" or (through_gateway and bundled == "paragraphs")
        texts = enumerate((listener_texts if mixed else passages)(bundled)[: source.limit], start=1)
        return Workload(bundled, [Utterance(f"{number:02}", transcript, audio, text) for number, text in texts])
    return Workload(split, _read_data_set(source.huggingface_dataset, source.split_name, source.limit))


def passages(unit: str) -> list[str]:
    """The bundled "sentences" or "paragraphs". The file has a sentence a line, and a blank line between paragraphs."""
    content = Path(__file__).with_name("passages.txt").read_text(encoding="utf-8")
    parts = content.split("\n\n" if unit == "paragraphs" else "\n")
    return [" ".join(part.split()) for part in parts if part.strip()]


def listener_texts(name: str) -> list[str]:
    """Runs of the bundled sentences, of each length from each sentence on, with the lengths in turn.

    In the bundled voice, "replies" have one to three and average 8 s. "paragraphs" have five to eight and average 25 s.
    """
    sentences, counts = passages("sentences"), _SENTENCE_COUNTS[name]
    return [
        " ".join((2 * sentences)[first : first + counts[(first + turn) % len(counts)]])
        for turn in range(len(counts))
        for first in range(len(sentences))
    ]


def _read_data_set(name: str, split: str, limit: int | None) -> list[Utterance]:
    """The first `limit` rows. A row with no text or audio is kept, to be reported as a failed request."""
    utterances: dict[str, Utterance] = {}
    for number, row in enumerate(_rows(name, split, limit), start=1):
        try:
            stem = file_stem(str(row["id"]))
            if stem.casefold() in utterances:
                raise InputError(f"the id {stem!r} is used twice")
        except InputError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
        audio = _audio(row["prompt_audio"], Path(name))
        utterances[stem.casefold()] = Utterance(stem, row["prompt_text"] or "", audio, row["target_text"] or "")
    if not utterances:
        raise InputError(f"The split {split} of {name} has no rows")
    return list(utterances.values())


def _rows(name: str, split: str, limit: int | None) -> Any:
    with needs_extra("bench", "Loading a data set"):
        import datasets

    path = Path(name)
    try:
        if path.is_file():
            rows = datasets.load_dataset("parquet", data_files=name, split="train")
        elif (path / "state.json").is_file():  # written by save_to_disk
            rows = datasets.load_from_disk(name)
        elif (path / "dataset_dict.json").is_file():
            rows = datasets.load_from_disk(name)[split]
        elif files := _split_files(path, split):
            rows = datasets.load_dataset("parquet", data_files=files, split="train")
        else:
            rows = datasets.load_dataset(name, split=split)
    except Exception as error:  # the hub, Arrow and datasets each have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the split {split} of {name}: {type(error).__name__}: {reason}\n"
            "Without the hub, give --huggingface-dataset a local folder, or use --manifest-path or --workload"
        ) from error
    if missing := [column for column in _COLUMNS if column not in rows.column_names]:
        raise InputError(f"{name} lacks the column {', '.join(missing)}. It has {', '.join(rows.column_names)}")
    # Arrow's own rows leave the audio undecoded; decoding it in datasets would need torchcodec.
    return rows.select_columns(list(_COLUMNS)).with_format("arrow")[:limit].to_pylist()


def _split_files(folder: Path, split: str) -> list[str]:
    """Parquet files named for the split. With no data set card, datasets would merge test_en and test_zh as `test`."""
    files = sorted(folder.rglob("*.parquet")) if folder.is_dir() else []
    return [str(file) for file in files if split in (file.stem.partition("-")[0], file.parent.name)]


def _audio(cell: Any, folder: Path) -> Path | bytes:
    """A cell holds a file's bytes, its path, or both in a dictionary."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str):
        return (folder.parent if folder.is_file() else folder) / cell
    return cell if isinstance(cell, bytes) else b""
