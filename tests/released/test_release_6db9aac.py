"""What release 6db9aac made with the demo voice on a CPU. Users hold such things, so never make these files again."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import Synthesizer, demo
from f5serve.cli.main import app
from f5serve.client.grpc import GrpcClient

HERE = Path(__file__).parent
FINGERPRINT = "995e24329be9caecbd879687eafdb3f14c95c94854513e8105fdcedcb4840e65"
BOOK = "“Good evening,” she said.\n\nIt costs 12 coins.\n"
AUDIO, TRANSCRIPT = demo.clip("ljspeech")
JOBS = {
    "defaults": ["--language=none"],  # that release's default in `say`, where the book's number stays as digits
    "options": ["--steps=7", "--cfg-strength=1.5", "--sway=-0.5", "--speed=1.2", "--seed=5", "--language=en"],
    "duration": ["--duration=4", "--language=none", f"--reference-audio={AUDIO}", f"--reference-text={TRANSCRIPT}"],
}


@pytest.mark.slow
def test_a_seed_gives_the_same_audio():
    released, _ = soundfile.read(HERE / "seed-1.flac", dtype="float32")
    samples = Synthesizer.load("demo", device="cpu").speak("The ferry left at seven.", seed=1).samples
    assert len(samples) == len(released)
    # Processors round differently, and the vocoder's phases magnify that. Another seed is off by more than 1.
    assert np.linalg.norm(samples - released) / np.linalg.norm(released) < 0.02


def test_a_server_has_the_same_fingerprint(demo_server):
    with closing(GrpcClient(demo_server.grpc)) as client:
        assert client.describe()["fingerprint"] == FINGERPRINT


@pytest.mark.parametrize("where", ["here", "on a server"])
@pytest.mark.parametrize("job", JOBS)
def test_a_finished_job_makes_no_chunk(job, where, tmp_path, demo_server):
    """The names of the store's files are the chunks' keys."""
    with closing(GrpcClient(demo_server.grpc)) as client:
        if client.describe()["device"] != "cpu" and where != "here":
            pytest.skip("the chunks were made in float32, and this server is on a GPU")
    store = shutil.copytree(HERE / "chunks", tmp_path / "chunks")
    (tmp_path / "book.txt").write_text(BOOK, "utf-8")
    model = ["--model=demo", "--device=cpu"] if where == "here" else [f"--server={demo_server.grpc}"]
    files = [f"--file={tmp_path}/book.txt", f"--output={tmp_path}/book.wav", f"--chunk-store={store}"]
    result = CliRunner().invoke(app, ["say", *files, *model, *JOBS[job]])
    assert result.exit_code == 0, result.output
    assert "0 made, 2 reused" in result.stderr
