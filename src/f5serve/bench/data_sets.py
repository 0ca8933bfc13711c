"""Test sets in the columns of `yuekai/seed_tts`, from the Hugging Face hub or a local folder."""

from pathlib import Path
from typing import Any

from f5serve.client.manifest import Entry, file_stem
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra

COLUMNS = ("id", "prompt_text", "prompt_audio", "target_text")


def read_data_set(name: str, split: str, limit: int | None = None) -> list[Entry]:
    """The first `limit` rows. A row with no text or audio is kept, to be reported as a failed request."""
    entries: dict[str, Entry] = {}
    for number, row in enumerate(_rows(name, split, limit), start=1):
        try:
            stem = file_stem(str(row["id"]))
            if stem.casefold() in entries:
                raise InputError(f"the id {stem!r} is used twice")
        except InputError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
        audio = _audio(row["prompt_audio"], Path(name))
        entries[stem.casefold()] = Entry(stem, row["prompt_text"] or "", audio, row["target_text"] or "")
    if not entries:
        raise InputError(f"The split {split} of {name} has no rows")
    return list(entries.values())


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
    if missing := [column for column in COLUMNS if column not in rows.column_names]:
        raise InputError(f"{name} lacks the column {', '.join(missing)}. It has {', '.join(rows.column_names)}")
    # Arrow's own rows leave the audio undecoded; decoding it in datasets would need torchcodec.
    return rows.select_columns(list(COLUMNS)).with_format("arrow")[:limit].to_pylist()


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
