"""A gateway on a free port, in a thread of the tests' process or as the real command."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from f5serve.gateway.config import Config
from f5serve.gateway.run import create_server, listen
from tests.support.servers import wait_for


@contextmanager
def running_gateway(triton, voices_dir, **fields):
    """Gives the base URL. `fields` are those of the gateway's Config."""
    server = create_server(Config(triton=triton, voices_dir=voices_dir, **{"grace": 5, **fields}))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def fake_torch(monkeypatch, folder, code="raise ModuleNotFoundError(name='torch')"):
    """For the Whisper workers that start from now on, which import from where this process does."""
    (folder / "torch.py").write_text(code)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@dataclass
class GatewayProcess:
    process: subprocess.Popen
    url: str
    log: Path


@contextmanager
def gateway_process(triton, folder, *flags, env=None, before=()):
    """`f5serve gateway`, with its log and its voices in `folder`. `before` is a command to run it under."""
    log = folder / "gateway.log"
    command = [*before, sys.executable, "-m", "f5serve", "gateway", "--triton", triton, "--port", "0", *flags]
    with log.open("w") as file:
        process = subprocess.Popen([*command, "--voices-dir", folder / "voices"], stderr=file, env=env)

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"listens on (http://[\d.]+:\d+)\D", log.read_text())

    try:
        yield GatewayProcess(process, wait_for(announced, "the gateway")[1], log)
    finally:
        process.kill()
        process.wait()
