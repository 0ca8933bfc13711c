"""What `serve` does when an engine or a plan passes its check, and then fails inside Triton."""

import asyncio
import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.registry import format_table
from f5serve.launcher.ports import Ports
from f5serve.launcher.triton_server import TritonServer
from tests.server.helpers import speak
from tests.support.servers import start_server

ENGINES = {"auto": ["trtllm", "hopper", "portable"], "torch": ["hopper", "portable"], "trtllm": ["trtllm"]}


class GpuHost(TritonServer):
    """Everything passes its check here, and Triton fails to start with whatever is `broken`."""

    def __init__(self, engine, broken, cache):
        super().__init__(None, Settings(engine=engine), 1, "127.0.0.1", Ports(), "0")
        self.broken, self.cache, self.starts = broken, cache, []

    async def build(self):
        self._folder = Path(self._cleanup.enter_context(TemporaryDirectory()))
        engines = ENGINES[self.settings.engine]
        self.parts = [next((name for name in engines if not (self.cache / name).exists()), engines[0])]
        if self.settings.engine != "torch" and not (self.cache / "plan").exists():
            self.parts.append("plan")
        for index, model in enumerate(("f5_tts", "vocoder")):
            (self._models / model / "1").mkdir(parents=True)
            note = self.cache / self.parts[index] if index < len(self.parts) else ""
            config = f'parameters {{ key: "failure_note" value {{ string_value: "{note}" }} }}'
            (self._models / model / "config.pbtxt").write_text(config)
        if "plan" in self.parts:
            (self._models / "vocoder/1/vocoder.plan").touch()

    async def _launch(self):
        self.starts.append("+".join(self.parts))
        if failed := [part for part in self.parts if part in self.broken]:
            raise SetupError(f"{failed[0]} did not load")

    async def come_up(self):
        await self.build()
        try:
            await self.start()
        finally:
            await self.close()


@pytest.mark.parametrize(
    ("engine", "broken", "starts"),
    [
        ("auto", [], ["trtllm+plan"]),
        ("auto", ["plan"], ["trtllm+plan", "trtllm"]),
        ("auto", ["trtllm"], ["trtllm+plan", "trtllm", "hopper+plan"]),
        ("auto", ["plan", "trtllm"], ["trtllm+plan", "trtllm", "hopper+plan", "hopper"]),
        ("torch", ["hopper"], ["hopper", "portable"]),
    ],
)
def test_the_next_best_serves_and_only_the_culprit_is_remembered(engine, broken, starts, tmp_path, caplog):
    first, second = GpuHost(engine, broken, tmp_path), GpuHost(engine, broken, tmp_path)
    asyncio.run(first.come_up())
    asyncio.run(second.come_up())
    assert (first.starts, second.starts) == (starts, starts[-1:])
    assert {note.name: note.read_text() for note in tmp_path.iterdir()} == {n: f"{n} did not load" for n in broken}
    assert len(caplog.messages) == len(starts) - 1


@pytest.mark.parametrize(("engine", "starts"), [("auto", 8), ("torch", 3), ("trtllm", 1)])
def test_a_start_that_nothing_cures_stops_with_its_cause_and_blames_nothing(engine, starts, tmp_path):
    host = GpuHost(engine, ENGINES["auto"], tmp_path)
    with pytest.raises(SetupError, match="did not load"):
        asyncio.run(host.come_up())
    assert (len(host.starts), list(tmp_path.iterdir())) == (starts, [])


def test_a_named_engine_that_starts_is_no_longer_blamed(tmp_path):
    (tmp_path / "trtllm").write_text("trtllm did not load")
    asyncio.run(GpuHost("trtllm", [], tmp_path).come_up())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_real_triton_falls_back_once_and_describes_it(micro_model, tmp_path, pytestconfig):
    folders = [Path(__file__).parent / "planted_engine", pytestconfig.rootpath, os.environ.get("PYTHONPATH", "")]
    env = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))), "F5SERVE_CACHE_DIR": str(tmp_path)}
    logs = []
    for _ in range(2):
        with (
            start_server(micro_model, "--engine=auto", "--device=cpu", env=env) as server,
            closing(GrpcClient(server.grpc)) as client,
        ):
            assert speak(client).any()
            deployment = client.describe()
            logs.append(server.log())
        assert deployment["engine"] == "torch"
        assert "the plugin is registered twice" in deployment["candidates"][0]["reason"]
        assert format_table(deployment["candidates"]) in logs[-1]
    assert [(log.count("hecking the"), log.count("so the next best")) for log in logs] == [(3, 1), (0, 0)]
