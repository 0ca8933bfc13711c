import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.core import pruning
from f5serve.core.locks import lock
from f5serve.core.quantities import parse_age, parse_size, size_text
from f5serve.core.writing import replacing
from f5serve.jobs.store import ChunkStore, prunable_chunks
from tests.support.programs import run, started

DAY = 86_400
NOISE = np.random.default_rng(0).uniform(-1, 1, 5_000).astype(np.float32)  # 10 kB as FLAC
KEYS = [digit * 64 for digit in "abc"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def store(cache):
    """Its chunks were last used 30, 20 and 10 days ago."""
    store = ChunkStore(cache / "chunks")
    for key, days in zip(KEYS, (30, 20, 10), strict=True):
        store.put(key, NOISE, 24_000)
        store.put_heard(key, NOISE, "whisper", "Hello.")
        age(days, *store.folder.rglob(f"{key}*"))
    return store


def age(days, *paths):
    for path in paths:
        os.utime(path, (time.time() - days * DAY,) * 2, follow_symlinks=False)


def engine(cache, digit, days, version=2):
    (entry := cache / f"engines-v{version}" / f"engine-tensorrt-{digit * 16}").mkdir(parents=True)
    (entry / "plan").write_bytes(bytes(1_000))
    entry.with_suffix(".log").write_text("built")
    age(days, entry, entry.with_suffix(".log"))
    return entry


def prune(*flags, status=0):
    result = CliRunner().invoke(app, ["prune", *map(str, flags)])
    assert result.exit_code == status, result.output
    return result.output


def everything(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_the_chunks_used_longest_ago_go_first_with_their_transcripts(store):
    assert store.get(KEYS[0]) is not None
    assert "freed 10.2 kB (1), kept 20.4 kB (2)" in prune("--max-size", "25 kB")
    assert [key in store for key in KEYS] == [True, False, True]
    assert not list(store.folder.rglob(f"{KEYS[1]}*"))


def test_both_limits_hold_for_chunks_and_for_engines_of_either_format(store, cache):
    engines = [engine(cache, "1", 40, version=1), engine(cache, "2", 16), engine(cache, "3", 2)]
    prune("--older-than", "15d", "--only", "engines")
    assert [entry.exists() for entry in engines] == [False, False, True] and KEYS[0] in store
    assert len(list(cache.glob("engines-v*/*"))) == 2
    prune("--older-than", "2w", "--max-size", "1GB")
    assert [key in store for key in KEYS] == [False, False, True]


def test_a_dry_run_changes_nothing_and_says_what_a_real_one_does(store, cache):
    engine(cache, "1", 40)
    before = everything(cache)
    said = prune("--max-size", "0", "--dry-run")
    assert everything(cache) == before
    assert said.replace("would free", "freed").replace("would keep", "kept") == prune("--max-size", "0")


def test_other_files_stay_and_links_are_not_followed(store, cache, tmp_path):
    outside = ChunkStore(tmp_path / "outside")
    outside.put("d" * 64, NOISE, 24_000)
    (store.folder / "dd").symlink_to(outside.folder / "dd")
    (store.folder / "aa" / f"aa{'0' * 62}.flac").symlink_to(next(outside.folder.rglob("*.flac")))
    entry = engine(cache, "1", 40)
    (entry / "link").symlink_to(outside.folder)
    entry.with_suffix(".partial").symlink_to(outside.folder)
    entry.with_name(f"engine-torch-{'2' * 16}").symlink_to(outside.folder)
    (cache / "engines-v1").symlink_to(engine(tmp_path, "3", 40).parent)
    others = [store.folder / name for name in ("book.flac", "aa/notes.txt", f"aa/{KEYS[0]}.flac.bak", ".film.part")]
    for path in (*others, entry.with_name("notes.log")):
        path.write_text("mine")
    age(40, *cache.rglob("*"))
    before = everything(tmp_path)
    prune("--max-size", "0")
    gone = {path.name for path in before.keys() - everything(tmp_path).keys()}
    chunks = {key + suffix for key in KEYS for suffix in (".flac", ".heard-v1.json")}
    assert gone == chunks | {entry.name, f"{entry.name}.log", "plan", "link"}


def test_a_folder_that_is_no_store_of_ours_is_refused(store, tmp_path):
    marker = store.folder / "chunk-store-version"
    marker.write_text("2\n")
    assert "chunk store of version 2" in prune("--max-size", "0", status=1)
    marker.unlink()
    assert "is not a chunk store" in prune("--max-size", "0", status=1)
    assert "is not a chunk store" in prune("--chunk-store", tmp_path / "typo", status=1)
    assert all(key in store for key in KEYS) and not (tmp_path / "typo").exists()


def test_an_empty_cache_is_not_made(cache):
    assert prune("--max-size", "0").count("freed 0 B") == 2
    assert not cache.exists()


def test_dead_part_files_go_and_living_ones_stay(store):
    names = f"{'0' * 12}-{'0' * 12}", "1" * 16, "2" * 16  # the last two are of a release that held no lock
    dead, old, recent = (store.folder / "aa" / f".{name}.part" for name in names)
    for path in (dead, old, recent):
        path.write_bytes(bytes(100))
    age(2, old)
    with replacing(store.folder / "aa" / "new") as file:
        file.write(b"whole")
        assert "freed 200 B (0 and 2 half-written)" in prune()
    assert list(store.folder.rglob("*.part")) == [recent]
    assert (store.folder / "aa" / "new").read_bytes() == b"whole"


def test_a_chunk_that_a_job_reads_during_the_prune_stays(store):
    listed = list(prunable_chunks(store.folder))
    store.get(KEYS[0])
    assert pruning.prune(listed, 0, None).in_use == 1
    assert [key in store for key in KEYS] == [True, False, False]


def test_an_engine_stays_while_it_is_held_or_built_and_just_after(cache):
    held, building = engine(cache, "1", 40), engine(cache, "2", 40, version=1)
    program = f"import f5serve.engine.cache_use as use; use.hold(use.Path({str(held)!r})); print(flush=True); input()"
    with (
        started([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        lock(building.with_suffix(".lock")),
    ):
        server.stdout.readline()
        age(40, held.with_suffix(".use"))
        assert "(2, 2 in use)" in prune("--max-size", "0")
        server.communicate(b"\n")
    assert "(1, 1 in use)" in prune("--max-size", "0")
    age(1, held.with_suffix(".use"))
    prune("--max-size", "0")
    assert [path.suffix for path in cache.glob("*/*")] == [".lock"]


def test_a_file_that_cannot_be_removed_is_named_and_the_rest_go(store, monkeypatch):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if path.stem == KEYS[0]:
            raise PermissionError(13, "Permission denied")
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    assert f"{KEYS[0]}.flac: Permission denied" in prune("--max-size", "0", status=1)
    assert [key in store for key in KEYS] == [True, False, False]


def test_it_needs_only_the_base_install(store):
    lacking = "import sys; sys.modules.update(dict.fromkeys(['torch', 'filelock', 'yaml', 'fastapi', 'jellyfish']))"
    run(sys.executable, "-c", f"{lacking}; from f5serve.cli.main import main; main()", "prune", "--max-size", "0")
    assert KEYS[0] not in store


@pytest.mark.parametrize("value", ["20", "-1GB", "1,5GB", "1e9", "nan", "", "6m", "5 parsecs", "9" * 400 + "GB"])
def test_a_limit_that_is_unclear_is_refused_before_anything_goes(store, value):
    assert "--older-than must be a time with its unit" in prune("--max-size", "0", "--older-than", value, status=1)
    assert value == "6m" or "--max-size must be a size with its unit" in prune("--max-size", value, status=1)
    assert KEYS[0] in store


def test_units():
    assert [parse_size(each, "") for each in ("1.5GB", "2 gib", "500M", "0")] == [1.5e9, 2**31, 5e8, 0]
    assert [parse_age(each, "") for each in ("90min", "12H", " 30 days", ".5w")] == [5_400, 43_200, 30 * DAY, 3.5 * DAY]


@settings(derandomize=True)
@given(st.integers(0, 10**14))
def test_a_size_that_is_shown_can_be_typed(size):
    assert parse_size(size_text(size), "") == pytest.approx(size, rel=0.005)
