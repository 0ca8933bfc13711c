"""A server with defaults of its own must sound like a plain one that is told the same values, on every route."""

import json
import shutil
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import soundfile
import tritonclient.grpc as triton
from typer.testing import CliRunner

from f5serve.cli import client_http
from f5serve.cli.main import app
from f5serve.client.grpc import GrpcClient
from f5serve.core.options import Options
from tests.gateway import helpers as gateway
from tests.server.helpers import speak
from tests.server.test_tensors import UPSTREAM, inputs, whole
from tests.support.gateway import running_gateway
from tests.support.servers import start_server

pytestmark = pytest.mark.slow

OWN = {"steps": 2, "cfg_strength": 0.0, "sway": 0.0, "speed": 2.0}
BUILT_IN = {"steps": 16, "cfg_strength": 2.0, "sway": -1.0, "speed": 1.0}
TEXT = "Thanks for calling us.\n\nPlease hold."  # two chunks, with a pause that follows the speed


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def alike(one, other):
    """But for the rounding of batches and of 16-bit samples."""
    return one.shape == other.shape and np.linalg.norm(one - other) <= 0.01 * np.linalg.norm(other)


@pytest.fixture(scope="module")
def server(micro_model):
    with start_server(micro_model, *flags(OWN), gateway=True) as server:
        yield server


@pytest.fixture(autouse=True)
def _fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("f5serve.bench.publish.plot", lambda report: b"")
    (tmp_path / "book.txt").write_text(TEXT)


def run(command, *words, env=None):
    result = CliRunner().invoke(command, [*words, "--seed=1"], env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def say(words, server, options, env=None):
    run(app, "say", *words, f"--server={server.grpc}", "--output=out.wav", *flags(options), env=env)
    return soundfile.read("out.wav")[0]


def over_http(server, options):
    words = f"--server-url={server.http}", f"--target-text={TEXT}", "--output-audio=out.wav"
    run(client_http.app, *words, *flags(options))
    return soundfile.read("out.wav")[0]


def through(url, **fields):
    with gateway.connect(url) as http:
        return gateway.pcm(gateway.speak(http, TEXT, seed=1, **fields).raise_for_status().content)


ROUTES = {
    "whole": partial(say, [TEXT]),
    "stream": partial(say, [TEXT, "--stream"]),
    "job": partial(say, ["--file=book.txt", "--chunk-store=chunks"]),
    "http": over_http,
}


@pytest.mark.parametrize("name", OWN)
def test_each_option_changes_the_sound_enough_for_these_tests(client, name):
    own, other = (speak(client, options=Options(**each, seed=1)) for each in (OWN, OWN | {name: BUILT_IN[name]}))
    assert not alike(own, other)


@pytest.mark.parametrize("asked", [{}, BUILT_IN, {"duration": 3}], ids=["nothing", "built-in", "duration"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_request_wins_and_the_deployment_supplies_the_rest(server, micro_server, route, asked):
    heard = ROUTES[route](server, asked)
    shutil.rmtree("chunks", ignore_errors=True)  # or a job would reuse them
    assert alike(heard, ROUTES[route](micro_server, OWN | asked))


def test_a_variable_counts_as_given(server, micro_server):
    heard = say([TEXT], server, {}, env={"F5SERVE_SPEED": "1"})
    assert alike(heard, say([TEXT], micro_server, OWN | {"speed": 1}))


def test_at_the_gateway_a_request_wins_over_a_voice_and_that_over_the_deployment(server, micro_server, tmp_path):
    with gateway.connect(server.gateway) as http:
        assert gateway.upload(http, "mine", speed=1, steps=3).json()["options"] == {"speed": 1, "steps": 3}
    with running_gateway(micro_server.grpc, tmp_path / "voices") as plain:
        for asked, used in [
            ({}, {}),
            ({"duration": 3}, {"duration": 3}),
            ({"voice": "mine"}, {"speed": 1, "steps": 3}),
            ({"voice": "mine", "steps": 16}, {"speed": 1, "steps": 16}),
        ]:
            assert alike(through(server.gateway, **asked), through(plain, **OWN | used)), asked


def test_upstreams_request_gets_the_deployments_steps_and_is_told_so(server):
    with closing(triton.InferenceServerClient(server.grpc)) as client, closing(GrpcClient(server.grpc)) as ours:
        assert client.infer("f5_tts", inputs(UPSTREAM)).as_numpy("steps") == 2
        assert client.infer("f5_tts", inputs(UPSTREAM | {"steps": whole(16)})).as_numpy("steps") == 16
        assert ours.describe().items() >= OWN.items()


@pytest.mark.parametrize("route", ["--streaming", "--like-gateway"])
def test_a_benchmark_reports_what_was_used(server, micro_server, route, tmp_path):
    words = f"--server-addr={server.grpc}", f"--target-text={TEXT}", "--log-dir=results", route
    run(app, "bench", "run", *words, "--sway=-1")
    (report,), (audio,) = tmp_path.glob("results/report-*.json"), tmp_path.glob("results/*.wav")
    used = OWN | {"sway": -1}
    assert json.loads(report.read_text())["settings"].items() >= used.items()
    assert alike(soundfile.read(audio)[0], ROUTES["stream"](micro_server, used))


@pytest.mark.parametrize("command", ["serve", "build"])
def test_a_bad_default_is_refused_before_anything_is_loaded(command):
    result = CliRunner().invoke(app, [command, "--model=missing", "--steps=0"])
    assert (result.exit_code, result.stderr) == (1, "Error: steps must be a whole number from 1 to 128, not 0\n")
