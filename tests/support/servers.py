"""Real `f5serve serve` processes: two that the whole session shares, and `start_server` for a private one."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from f5serve.client.http import direct
from f5serve.launcher.ports import REPLICA_STRIDE

HOST = "127.0.0.1"
PATIENCE = 240  # seconds; only a hang on a loaded machine takes so long
_READY = re.compile(r'(^|"message": ")Ready', re.M)


def wait_for(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def free_ports(count, replicas=1):
    """Ports in a row, free for each replica, and below those that the kernel gives to outgoing connections."""
    while True:
        first = random.SystemRandom().randrange(12_000, 30_000)
        ports = list(range(first, first + count))
        with suppress(OSError):
            for replica in range(replicas):
                for port in ports:
                    socket.create_server((HOST, port + replica * REPLICA_STRIDE)).close()
            return ports


@dataclass
class Server:
    """`http`, `grpc` and `metrics` are HOST:PORT, and `gateway` is a URL if there is one."""

    process: subprocess.Popen
    ports: list[int]
    log_file: Path
    gateway: str | None

    def __post_init__(self):
        self.http, self.grpc, self.metrics = (f"{HOST}:{port}" for port in self.ports[:3])
        self.voices = self.log_file.with_name("voices")

    def log(self):
        """All that it has printed."""
        return self.log_file.read_text(errors="replace")

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or _READY.search(self.log()), "the server")
        assert self.process.poll() is None, self.log()

    def metric(self, name, **labels):
        """The sum of the series of f5serve_NAME that have these labels. They are published four times a second."""
        with direct.open(f"http://{self.metrics}/metrics") as reply:
            found = re.findall(rf"^f5serve_{name}(\{{.*\}})? (\S+)$", reply.read().decode(), re.M)
        wanted = [f"{label}={json.dumps(value)}" for label, value in labels.items()]
        return sum(float(value) for series, value in found if all(label in series for label in wanted))

    def processes(self):
        """psutil's, by name: "triton", "gateway" and each model. Of several replicas, the last."""
        import psutil

        found = {}
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                command = process.cmdline() or [""]
                if command[0].endswith("triton_python_backend_stub"):
                    found[Path(command[1]).parent.parent.name] = process
                elif command[0].endswith("tritonserver"):
                    found["triton"] = process
                elif "gateway" in command:
                    found["gateway"] = process
        return found

    def memory(self, without=None):
        """In bytes, of all its processes but one. Resident size would count their shared memory more than once."""
        import psutil

        launcher = psutil.Process(self.process.pid)
        private, regions = 0, set()
        for process in {launcher, *launcher.children(recursive=True)} - {without}:
            private += 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            regions.update(re.findall(r"/dev/shm/\S*f5serve-\S+$", Path(f"/proc/{process.pid}/maps").read_text(), re.M))
        return private + sum(512 * Path(region).stat().st_blocks for region in regions)

    def stop(self):
        """SIGTERM, and the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)


@contextmanager
def start_server(model, *flags, gateway=False, ports=None, env=None, wait=True):
    """Serve `model`, a name, path or Settings, until the block ends. `ports` are HTTP, gRPC, metrics and gateway."""
    ports = ports or free_ports(4, replicas=2)
    named = zip(("--http-port", "--grpc-port", "--metrics-port", "--gateway-port"), ports, strict=False)
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *(sys.executable, "-m", "f5serve", "serve", f"--model={getattr(model, 'model', model)}"),
            *(f"{flag}={port}" for flag, port in named),
            *(["--voices-dir", f"{folder}/voices"] if gateway else ["--no-gateway"]),
            *("--grace=10", *map(str, flags)),
        ]
        log_file = Path(folder, "log")
        with log_file.open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        server = Server(process, ports, log_file, f"http://{HOST}:{ports[3]}" if gateway else None)
        try:
            if wait:
                server.wait_until_ready()
            yield server
        finally:
            try:
                process.send_signal(signal.SIGINT)  # with a second signal it does not drain, which takes seconds
                server.stop()
            finally:
                process.kill()


@pytest.fixture(scope="session")
def micro_server(micro_model):
    """Triton alone, on random weights so small that a request takes milliseconds."""
    with start_server(micro_model) as server:
        yield server


@pytest.fixture(scope="session")
def demo_server():
    """Triton alone, with the demo voice."""
    with start_server("demo") as server:
        yield server
