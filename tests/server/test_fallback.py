"""What `serve` does when an engine or a plan passes its check, and then fails inside Triton."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.server.ports import Ports
from f5serve.server.replica import Replica


class GpuHost(Replica):
    """Everything builds here, and Triton fails to start with whatever is `broken`."""

    def __init__(self, engine, broken):
        super().__init__(None, Settings(engine=engine), 1, "127.0.0.1", Ports(), "0")
        self.broken, self.starts = broken, []

    async def build(self, *, allow_plan=True):
        self._folder = Path(self._cleanup.enter_context(TemporaryDirectory()))
        engine = "trtllm" if self.settings.engine == "auto" else self.settings.engine
        for model in ("f5_tts", "vocoder"):
            (self._models / model / "1").mkdir(parents=True)
        config = f'parameters {{ key: "engine" value {{ string_value: "{engine}" }} }}'
        (self._models / "f5_tts/config.pbtxt").write_text(config)
        self.parts = [engine]
        if allow_plan and engine != "torch":
            (self._models / "vocoder/1/vocoder.plan").touch()
            self.parts.append("plan")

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
    ("broken", "starts"),
    [
        ([], ["trtllm+plan"]),
        (["plan"], ["trtllm+plan", "trtllm"]),
        (["trtllm"], ["trtllm+plan", "trtllm", "torch"]),
    ],
)
def test_auto_goes_on_and_says_why(broken, starts, caplog):
    host = GpuHost("auto", broken)
    asyncio.run(host.come_up())
    assert host.starts == starts
    assert [message.rpartition(". ")[2] for message in caplog.messages] == [
        f"{part} did not load" for part in broken * (len(starts) - 1)
    ]


@pytest.mark.parametrize(("engine", "last", "starts"), [("auto", "torch", 3), ("trtllm", "trtllm", 1)])
def test_a_named_engine_or_the_last_one_stops_with_its_cause(engine, last, starts):
    host = GpuHost(engine, ["trtllm", "torch"])
    with pytest.raises(SetupError, match=f"{last} did not load"):
        asyncio.run(host.come_up())
    assert len(host.starts) == starts
