"""Each command that writes a file stops at a full disk, says so, and leaves no part of the file."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from f5serve import InputError
from f5serve.audio.mastering import Mastering
from f5serve.cli import say_text
from f5serve.cli.main import app
from tests.support.disk import room_for
from tests.support.scripted_triton import scripted_triton


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        "say Hello. -o out.opus --server=127.0.0.1:{port}",
        "say Hello. -o out.ogg --stream --server=127.0.0.1:{port}",
        "voices show john -o out.mp3 --voices-dir=voices",
        "bench run --target-text=Hello. --server-addr=127.0.0.1 --server-port={port}",
    ],
)
def test_a_command_fails_and_names_the_disk(words, tmp_path):
    with scripted_triton() as triton, room_for(1):
        result = CliRunner().invoke(app, words.format(port=triton.port).split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert "the disk is full" in result.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("buffering", [0, -1])
def test_standard_output_may_lead_to_a_disk_that_fills_at_the_last_byte(monkeypatch, buffering):
    with Path("out.wav").open("wb", buffering) as file:
        monkeypatch.setattr(sys, "stdout", SimpleNamespace(buffer=file))
        with (
            say_text._open_output(Path("-"), 24_000, Mastering(), lambda: None) as write,
            pytest.raises(InputError, match="standard output: the disk is full"),
            room_for(44 + 2 * 100 - 1),
        ):
            write(np.zeros(100, np.float32))
