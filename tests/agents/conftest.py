"""Pipecat and LiveKit run in a Python of their own, which `./run.sh test-agents` makes and names."""

import os
import re
import subprocess
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile

from tests.agents.listening import RATE, WordTriton
from tests.support.gateway import running_gateway
from tests.support.programs import ROOT

CLIENTS = {
    "pipecat-sentence": ["examples/pipecat_agent.py", "--mode=sentence"],
    "pipecat-token": ["examples/pipecat_agent.py", "--mode=token"],
    "livekit": ["examples/livekit_agent.py"],
    "pipecat-http": ["tests/agents/one_shot.py", "--framework=pipecat"],
    "livekit-http": ["tests/agents/one_shot.py", "--framework=livekit"],
}


@dataclass
class Call:
    history: list[str]  # a message for each turn
    audio: np.ndarray  # as it was played
    log: str


@pytest.fixture
def call(tmp_path):
    """Runs a client against the gateway at `url`."""
    python = os.environ.get("AGENTS_PYTHON") or pytest.fail("Run these tests with ./run.sh test-agents")

    def call(client, url, *arguments, status=0):
        wav = tmp_path / "call.wav"
        flags = [f"--server={url.removeprefix('http://')}", f"--output={wav}"]
        command = [python, *CLIENTS[client], *flags, *arguments]
        env = os.environ | {"PYTHONPATH": "examples"}
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT, env=env)
        assert result.returncode == status, result.stdout + result.stderr
        assert not re.search(r"_agent.py:\d+: DeprecationWarning", result.stderr)
        audio, rate = soundfile.read(wav, dtype="float32")
        assert rate == RATE
        history = [line.removeprefix("History: ").rstrip() for line in result.stdout.splitlines()]
        return Call(history, audio, result.stderr)

    return call


@pytest.fixture
def triton():
    with closing(WordTriton()) as triton:
        yield triton


@pytest.fixture
def gateway(triton, tmp_path):
    with running_gateway(triton.address, tmp_path / "voices") as url:
        yield url
