import json
import shlex
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from f5serve import demo
from f5serve.cli.main import app
from tests.support.scripted_triton import scripted_triton


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs `f5serve bench` in a fresh folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def bench(flags, code=0):
        result = CliRunner().invoke(app, ["bench", *shlex.split(flags)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return bench


@pytest.fixture
def serve():
    """Starts a scripted server, whose `flags` point the benchmark at it."""
    with ExitStack() as stack:

        def serve(*answer, **deployment):
            triton = stack.enter_context(scripted_triton(*answer, **deployment))
            triton.flags = f"--server-addr 127.0.0.1 --server-port {triton.port}"
            return triton

        yield serve


@pytest.fixture
def manifest(tmp_path):
    """Writes meta.lst from ids and texts, in the bundled voice, and gives the flag for it."""

    def manifest(texts):
        audio, transcript = demo.clip()
        lines = [f"{name}|{transcript}|{audio}|{text}\n" for name, text in texts.items()]
        (tmp_path / "meta.lst").write_text("".join(lines), encoding="utf-8")
        return "--manifest-path meta.lst"

    return manifest


@pytest.fixture
def report(tmp_path):
    """Reads the JSON report in a folder."""

    def report(folder="bench-results"):
        (path,) = (path for path in (tmp_path / folder).glob("*.json") if not path.name.startswith("model_config"))
        return json.loads(path.read_text(encoding="utf-8"))

    return report


@pytest.fixture
def no_pages(monkeypatch):
    """Skips the drawing, which takes most of a short run's time."""
    monkeypatch.setattr("f5serve.bench.publish.plot", lambda report: b"")
