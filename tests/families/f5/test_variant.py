"""Telling v0 from v1, on copies of the demo voice, which is v1 with text upsampling."""

import logging
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from f5serve import demo
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5 import variant
from f5serve.families.f5.checkpoint import Checkpoint, log_once
from f5serve.families.f5.variant import clear_winner, settle_variant
from tests.support.harsh import write_variant

pytestmark = pytest.mark.slow

FIGURES = r"\d+\.\d\d as v0 and \d+\.\d\d as v1"


@pytest.fixture(autouse=True)
def restart(caplog):
    """Forget what this process has logged."""

    def restart():
        log_once.cache_clear()
        caplog.clear()

    caplog.set_level(logging.INFO, "f5serve")
    restart()
    return restart


@pytest.fixture
def folder(tmp_path):
    """The demo voice as a fine-tune with no config."""
    return shutil.copytree(demo.CHECKPOINT_DIR, tmp_path / "tuned", ignore=shutil.ignore_patterns("config.*", "vocos"))


@pytest.fixture
def tuned(folder):
    return Settings(model=str(folder), device="cpu")


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


def forbid_measuring(monkeypatch):
    monkeypatch.setattr(variant, "_measure", lambda *_: pytest.fail("it measured"))


def test_a_clear_winner_is_taken_and_upsampling_is_named(tuned, caplog):
    settled = settle_variant(tuned)
    assert settled == replace(tuned, variant="v1")
    assert re.search(f"Measured tuned/model.safetensors as v1: .*{FIGURES}", caplog.text)
    assert settle_variant(settled) == settled
    [warning] = warnings(caplog)
    assert "text_embedding_average_upsampling: true" in warning


def test_v0_can_win_and_the_log_never_calls_it_v1(tuned, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        variant, "_measure", lambda _, specs, *__: [1 if spec.rotated_heads == 1 else 2 for spec in specs]
    )
    Checkpoint(settle_variant(tuned))
    assert re.findall(r"(?:Model|Measured) \S+ (?:as )?(v\d)", caplog.text) == ["v0"] and not warnings(caplog)


def test_a_wrong_flag_is_kept_with_one_warning(tuned, caplog):
    wrong = replace(tuned, variant="v0")
    assert settle_variant(wrong) == settle_variant(wrong) == wrong
    [warning] = [each for each in warnings(caplog) if "Pass --variant v1" in each]
    assert re.search(f"as --variant says, but it measures as v1: .*{FIGURES}", warning)


@pytest.mark.parametrize(("heads", "count"), [("null", 0), ("1", 1)])
def test_a_config_is_kept_and_warned_of_only_if_wrong(tuned, folder, caplog, heads, count):
    config = (demo.CHECKPOINT_DIR / "config.yaml").read_text()
    (folder / "config.yaml").write_text(config.replace("pe_attn_head: null", f"pe_attn_head: {heads}"))
    assert settle_variant(tuned) == tuned
    assert ["config.yaml says, but it measures as v1" in each for each in warnings(caplog)] == [True] * count


def test_random_weights_are_asked_about_unless_the_variant_is_given(micro_model, tmp_path, caplog):
    folder = shutil.copytree(micro_model.model, tmp_path / "random", ignore=shutil.ignore_patterns("config.yaml"))
    with pytest.raises(InputError, match=f"a v0 or a v1 model.*{FIGURES}"):
        settle_variant(Settings(model=str(folder)))
    for name in ("v0", "v1"):
        assert settle_variant(Settings(model=str(folder), variant=name)).variant == name
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("v0", "v1", "winner"),
    [(1, 1.3, "v0"), (1.3, 1, "v1"), (1, 1.2, None), (9, 20, None), (math.nan, 1, None), (1, math.nan, None)],
)
def test_a_winner_is_both_ahead_and_trained(v0, v1, winner):
    assert clear_winner(v0, v1) == winner


def test_stock_names_and_the_demo_are_measured_only_when_contradicted(caplog, monkeypatch):
    assert settle_variant(Settings(model="demo", variant="v0")).variant == "v0"
    assert "it measures as v1" in caplog.text
    monkeypatch.setattr(variant, "_read_losses", lambda *_: pytest.fail("it measured"))
    for settings in (Settings(), Settings(model="demo"), Settings(model="demo", variant="v1")):
        assert settle_variant(settings) == settings


def test_a_vocabulary_with_no_english_still_tells_the_variant(tuned, folder, caplog):
    size = len((folder / "vocab.txt").read_text().splitlines())
    (folder / "vocab.txt").write_text("\n".join([" ", *(chr(0x410 + n) for n in range(size - 1))]), encoding="utf-8")
    assert settle_variant(tuned).variant == "v1"
    assert "it runs without text upsampling" in caplog.text


@pytest.mark.parametrize("name", ["hard heads", "wide values"])
def test_weights_that_overflow_float16_are_measured(name, tmp_path):
    harsh = write_variant(name, tmp_path)
    (tmp_path / "config.yaml").unlink()
    assert settle_variant(harsh).variant == "v1"


def test_a_second_start_measures_nothing_and_says_the_same(tuned, caplog, restart, monkeypatch):
    settle_variant(tuned)
    first = caplog.messages
    restart()
    forbid_measuring(monkeypatch)
    assert settle_variant(tuned).variant == "v1" and caplog.messages == first
    settle_variant(replace(tuned, variant="v0"))
    assert "it measures as v1" in caplog.text


def test_new_weights_in_the_same_file_are_measured_again(tuned, folder):
    assert settle_variant(tuned).variant == "v1"
    weights = load_file(folder / "model.safetensors")
    save_file({name: 0 * weight for name, weight in weights.items()}, folder / "model.safetensors")
    with pytest.raises(InputError, match="Measuring did not settle it"):
        settle_variant(tuned)


def test_a_damaged_or_unwritable_cache_only_costs_time(tuned, tmp_path, monkeypatch):
    measured = []
    monkeypatch.setattr(variant, "_measure", lambda *_: measured.append(1) or [3.0, 1.0, 3.0, 1.0])
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
    settle_variant(tuned)
    [note] = Path(tmp_path, "cache", variant.CACHE_FOLDER).iterdir()
    damages = [b'{"losses": [1.0, ', b"\xff\xfe\x00", b"[]", b"{}", b'{"losses": [1.0, 3.0]}']
    for damage in damages:
        note.write_bytes(damage)
        assert settle_variant(tuned).variant == "v1"
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(note))  # a file, so nothing can be written under it
    assert settle_variant(tuned).variant == "v1"
    assert len(measured) == len(damages) + 2
