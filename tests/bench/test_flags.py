"""The flags are a promise: scripts written against them must keep working."""

import subprocess
import sys

import pytest
from typer.main import get_command

from f5serve.cli import bench as bench_command
from f5serve.cli import client_http

OPTIONS = "steps cfg-strength sway speed duration seed language instructions loudness priority"
UPSTREAM = """server-addr server-port reference-audio reference-text target-text huggingface-dataset split-name
    manifest-path model-name log-dir"""
REQUESTS = f"{UPSTREAM} {OPTIONS} metrics-port streaming like-gateway timeout audio-root workload limit"
SCORING = "compute-wer asr-model asr-language speaker-model score-device"
FLAGS = {
    "run": f"{REQUESTS} {SCORING} num-tasks log-interval batch-size requests seconds warmup",
    "sweep": f"{REQUESTS} rates seconds target-ms time-limit",
    "streams": f"{REQUESTS} counts seconds target-ms time-limit url api-key voice format",
    "score": SCORING,
    "compare": "speed-tolerance wer-tolerance similarity-tolerance",
}


def flags_of(command):
    return {name[2:] for parameter in command.params for name in parameter.opts if name.startswith("--")}


@pytest.mark.parametrize("name", FLAGS)
def test_the_benchmarks_flags_are_pinned(name):
    assert flags_of(get_command(bench_command.app).commands[name]) == set(FLAGS[name].split())


def test_the_http_clients_flags_are_pinned():
    upstream = "server-url reference-audio reference-text target-text model-name output-audio"
    assert flags_of(get_command(client_http.app)) == set(f"{upstream} {OPTIONS}".split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("run --num-tasks 0", "--num-tasks must be a whole number from 1"),
        ("run --batch-size 0", "--batch-size must be"),
        ("run --log-interval 0", "--log-interval must be"),
        ("run --seconds nan", "--seconds must be"),
        ("run --steps 0", "steps must be"),
        ("run --workload book", "--workload must be one of standard, sentences, paragraphs"),
        ("run --reference-audio a.wav --reference-text Hi", "needs --target-text"),
        ("run --reference-audio a.wav --target-text Hi", "go together"),
        ("run --manifest-path a.lst --workload standard", "Give only one"),
        ("run --manifest-path a.lst", "cannot read a.lst"),
        ("run --workload standard --compute-wer --score-device gpu", "must be auto, cpu, cuda or cuda:N, not 'gpu'"),
        ("run --workload standard --speaker-model any --score-device cuda:99", "cuda:99 was asked for"),
        ("run --workload standard --log-dir /dev/null/out", "Cannot write"),
        ("sweep --log-dir /dev/null/out", "Cannot write in /dev/null/out"),
        ("streams --log-dir /dev/null/out", "Cannot write in /dev/null/out"),
        ("sweep --rates 5,fast", "Each of --rates must be a number"),
        ("streams --target-ms 0", "--target-ms must be"),
        ("streams --format pcm", "--format has no effect without --url"),
        ("sweep --rates 0", "Each of --rates must be"),
        ("streams --counts 1.5", "Each of --counts must be a whole number"),
    ],
)
def test_a_bad_flag_is_named_before_any_request(bench, serve, flags, message):
    triton = serve()
    assert message in bench(f"{flags} {triton.flags}", code=1)
    assert not triton.calls


def test_a_stopped_server_gives_one_message(bench, serve):
    triton = serve()
    triton.stop()
    assert f"Error: Triton at {triton.address} is unavailable" in bench(f"run {triton.flags}", code=1)


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    code = "import sys, f5serve.cli.bench, f5serve.cli.client_http; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "f5serve.bench.settings" in modules
    assert not {"grpc", "torch", "soundfile", "matplotlib", "datasets"} & set(modules)
