"""The manual's command for ACX, as it is written there, on the demo voice."""

import re
import shlex
from pathlib import Path

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from f5serve.audio.decode import decode
from f5serve.cli.main import app
from tests.support.meter import lufs, rms, true_peak

MANUAL = Path(__file__).parents[2] / "docs/mastering.md"
BOOK = """# One

The morning train was late again, so we walked to the office by the river.

# Two

[voice:ljspeech] She opened the letter and read it slowly by the fire in the kitchen.
"""


@pytest.mark.slow
def test_the_command_meets_the_limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("book.md").write_text(BOOK)
    [command] = re.findall(r"^f5serve (say .* -o acx/ .*)", MANUAL.read_text(encoding="utf-8"), re.M)
    settings = {"F5SERVE_MODEL": "demo", "F5SERVE_STEPS": "5", "F5SERVE_SEED": "1"}
    result = CliRunner().invoke(app, shlex.split(command), env=settings, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    paths = sorted(Path("acx").iterdir())
    assert [path.name for path in paths] == ["01 One.mp3", "02 Two.mp3"]
    for path in paths:
        with av.open(path) as file:
            assert (file.streams.audio[0].rate, file.streams.audio[0].channels) == (44_100, 1)
            assert {packet.size for packet in file.demux() if packet.size} == {626, 627}  # frames of 192 kbps
        samples, rate = decode(path)
        assert -23 <= rms(samples) <= -18 and lufs(samples, rate) == pytest.approx(-19, abs=0.5)
        assert true_peak(samples) <= -3
        assert max(rms(samples[:rate]), rms(samples[-rate:])) <= -60
        first, *_, last = np.flatnonzero(np.abs(samples) > 10 ** (-45 / 20))
        assert 1 <= first / rate <= 5 and 1 <= (len(samples) - last) / rate <= 5
