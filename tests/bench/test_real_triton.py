import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def flags(server):
    return f"--server-addr {server.grpc} --metrics-port {server.ports[2]} --steps 2"


def test_client_grpc_takes_upstreams_command_line(micro_server, manifest, report, tmp_path):
    manifest({"a": "The first line.", "b": "The second line."})
    upstream = "--model-name f5_tts --num-tasks 2 --log-interval 1 --batch-size 1 --manifest-path meta.lst"
    command = [*f"{flags(micro_server)} {upstream}".split(), "--huggingface-dataset", ""]
    done = subprocess.run([sys.executable, ROOT / "client_grpc.py", *command], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"2/2 done" in done.stderr
    folder, content = tmp_path / "tests/client_grpc", report("tests/client_grpc")
    assert json.loads((folder / "model_config-meta.json").read_text())["config"]["name"] == "f5_tts"
    assert "model name is f5_tts" in (folder / "stats_summary-meta.txt").read_text()
    assert (content["deployment"]["engine"], content["deployment"]["precision"]) in {
        ("torch", "fp32"),
        ("torch", "fp16"),
    }
    assert all(content["deployment"]["versions"][name] for name in ("torch", "tritonserver"))
    assert content["levels"][0]["stages"].keys() >= {"sampler", "vocoder"}
    assert soundfile.info(folder / "a.wav").duration > 0.5


@pytest.mark.usefixtures("no_pages")
def test_both_ways_of_streaming_give_the_same_audio(micro_server, bench, report, tmp_path):
    text = "'Thank you for calling. Please hold the line a moment.'"
    for route in ("streaming", "like-gateway"):
        bench(f"{flags(micro_server)} --target-text {text} --seed 1 --{route} --log-dir {route}")
        (request,) = report(route)["levels"][0]["requests"]
        assert 0 < request["first_audio"] < request["latency"]
    audio = [soundfile.read(tmp_path / route / "test.wav")[0] for route in ("streaming", "like-gateway")]
    np.testing.assert_allclose(*audio, atol=1e-3)
    assert audio[0].any()


@pytest.mark.usefixtures("no_pages")
def test_the_standard_request_comes_back_as_600_frames(micro_server, bench, report):
    bench(f"{flags(micro_server)} --workload standard")
    assert report()["levels"][0]["summary"]["audio_seconds"] * 93.75 == pytest.approx(600, abs=1.01)
