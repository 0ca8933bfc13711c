"""One Triton on one GPU, from its repository to its last request."""

import asyncio
import logging
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from f5serve.backend import control
from f5serve.backend.capacity import TRITON_VARIABLES, triton_flags
from f5serve.backend.parameters import FAILURE_NOTE, VOCODER_MODEL, settings_text
from f5serve.client.address import join_address
from f5serve.client.grpc import GrpcClient
from f5serve.client.protocol import MODEL, STREAM_MODEL
from f5serve.core.errors import SetupError
from f5serve.core.process import Child, ending
from f5serve.core.settings import Settings
from f5serve.launcher import gpus
from f5serve.launcher.binary import Triton
from f5serve.launcher.control import ControlServer
from f5serve.launcher.output import ChildOutput, standard_error
from f5serve.launcher.ports import Ports, reachable_host
from f5serve.launcher.queues import Waker, bound_queue
from f5serve.launcher.waiting import ChildFailed, exit_status, race, until_ok
from f5serve.launcher.workspace import region_prefix, workspace

log = logging.getLogger(__name__)

_STALL_SECONDS = 60.0
_EXIT_SECONDS = 5  # Triton waits this long for idle HTTP connections, so it cannot be the whole grace period
_LAST_WORDS_SECONDS = 0.25  # for the errors of a dead engine's requests to reach their clients

# Triton has no call to turn unready while it keeps serving, but it does so once any model has failed to load.
_DRAIN_MARKER = """
backend: "draining"
input { name: "in" data_type: TYPE_BOOL dims: [1] }
output { name: "out" data_type: TYPE_BOOL dims: [1] }
instance_group { kind: KIND_CPU }
"""


@dataclass(eq=False)
class TritonServer:
    triton: Triton
    settings: Settings
    stream_buffer_mb: int
    host: str
    ports: Ports
    gpu: str

    def __post_init__(self) -> None:
        self._cleanup = AsyncExitStack()
        self._finished = False

    def address(self, port: int) -> str:
        return join_address(reachable_host(self.host), port)

    async def build(self) -> None:
        """Select and check the engines. A child does it, so that it sees this GPU alone and can be interrupted."""
        self._folder = self._cleanup.enter_context(workspace())
        plan = "--vocoder-plan" if self.triton.runs_plans else "--no-vocoder-plan"
        arguments = "build", str(self._models), plan, f"--stream-buffer-mb={self.stream_buffer_mb}"
        variables = {f"F5SERVE_{name.upper()}": value for name, value in settings_text(self.settings).items()}
        variables[gpus.VARIABLE] = self.gpu
        if self._folder.parent == Path(tempfile.gettempdir()):  # so that a build that is killed leaves no scratch files
            variables["TMPDIR"] = str(self._folder)
        with (
            standard_error("build") as stderr,
            Child.python("f5serve", *arguments, variables=variables, stdout=subprocess.DEVNULL, stderr=stderr) as child,
        ):
            status = await exit_status(child)
        if status < 0:
            raise SetupError(f"The process that builds the model repository {ending(status)}")
        if status:
            raise ChildFailed

    async def start(self) -> None:
        """Return once every model is loaded and warm.

        What passed its check in a process of its own can still fail in Triton's. It then gets a note in the engine
        cache, and the next best is built: the vocoder's plan goes first, and after that the engine. A note stays only
        if Triton starts without what it blames.
        """
        notes: dict[Path, str] = {}  # and the model that each is about
        try:
            while True:
                try:
                    await self._launch()
                    break
                except SetupError as error:
                    self._blame(error, notes)
                await self.close()
                await self.build()
        except BaseException:
            _remove(notes)
            raise
        _remove(note for model in (MODEL, VOCODER_MODEL) if (note := self._failure_note(model)))

    async def watch(self, *, ping: bool = False) -> None:
        """Wait for a fault, then kill Triton, so that no client hangs on it, and raise the cause.

        Only a watch that lasts as long as Triton may `ping`, since cancelling a ping can crash release 2.51.
        """
        pinging = until_stalled(self.address(self.ports.grpc)) if ping else asyncio.Future[None]()
        fault = await race(self._model_failed.wait(), exit_status(self._process), pinging)
        if self._finished:
            await exit_status(self._process)
            return
        if fault == 0:
            await asyncio.sleep(_LAST_WORDS_SECONDS)
            cause = self._cause
        elif fault == 1:
            cause = f"Triton {ending(self._process.wait())}\n{await asyncio.to_thread(self._output.held)}"
        else:
            cause = f"Triton has taken no gRPC request for {_STALL_SECONDS:g} s"
        await self._running.aclose()
        raise SetupError(cause.strip())

    async def drain(self) -> None:
        """Turn unready and refuse new requests."""
        marker = self._folder / "draining"
        (marker / "1").mkdir(parents=True)
        (marker / "config.pbtxt").write_text(_DRAIN_MARKER)
        self._output.holding = True  # Triton would report the marker as an error
        marker.rename(self._models / marker.name)
        for model in (STREAM_MODEL, MODEL):
            await self._control.command(model, "drain")

    async def finish(self) -> None:
        """Wait for the accepted requests, and then for Triton to send what it still holds and exit."""
        for model in (STREAM_MODEL, MODEL):
            await self._control.command(model, "finish")
        self._finished = True
        self._process.terminate()  # no sooner, since that ends BLS
        await exit_status(self._process)

    async def close(self) -> None:
        """Kill whatever still runs, and remove its files."""
        await self._cleanup.aclose()

    @property
    def _models(self) -> Path:
        return self._folder / "models"

    @property
    def _has_plan(self) -> bool:
        return any(self._models.glob("*/1/*.plan"))

    def _failure_note(self, model: str) -> Path | None:
        config = text_format.Parse((self._models / model / "config.pbtxt").read_text(encoding="utf-8"), ModelConfig())
        return Path(path) if (path := config.parameters[FAILURE_NOTE].string_value) else None

    def _blame(self, error: SetupError, notes: dict[Path, str]) -> None:
        """Add a note, or raise `error` if nothing is left to try. A named TensorRT engine has no second choice."""
        model = VOCODER_MODEL if self._has_plan else MODEL
        note = self._failure_note(model)
        if note is None or note in notes or self.settings.engine not in ("auto", "torch"):
            raise error
        if model == MODEL:  # doing without the plan did not help
            for cleared in [each for each in notes if notes[each] == VOCODER_MODEL]:
                _remove([cleared])
                del notes[cleared]
        what = "engine" if model == MODEL else "vocoder's plan"
        log.warning("Triton did not start, so the next best will be tried in place of the %s. %s", what, error)
        first, *rest = str(error).replace("Traceback (most recent call last):", "").splitlines()
        try:
            note.write_text(" ".join([first.strip(), *rest[-1:]]), encoding="utf-8")
        except OSError:
            raise error from None
        notes[note] = model

    async def _launch(self) -> None:
        for version in self._models.glob("*/1"):
            (version / "__pycache__").touch()  # Python would write there, and Triton would reload the model
        self._model_failed = asyncio.Event()
        bound_queue(self._models / MODEL / "config.pbtxt", self.settings.max_queue)
        waker = Waker(self.address(self.ports.grpc))
        self._cleanup.push_async_callback(waker.close)
        self._control = ControlServer(self._note_failure, waker.took_a_call)
        socket = self._folder / "control"
        self._cleanup.callback((await self._control.listen(socket)).close)
        command, variables = self.triton.command(self._folder)
        variables |= {**TRITON_VARIABLES, control.ADDRESS_VARIABLE: str(socket), gpus.VARIABLE: self.gpu}
        self._output = ChildOutput("triton", control.LOG_PREFIX, holding=True)
        self._running = await self._cleanup.enter_async_context(AsyncExitStack())
        try:
            pipe = self._output.descriptor
            self._process = Child(command + self._flags(), variables, stdout=pipe, stderr=pipe)
        finally:
            os.close(self._output.descriptor)
        # On a thread, since a process takes a while to give up a GPU, and the other Tritons are still being served.
        self._running.push_async_callback(asyncio.to_thread, self._process.stop)
        await race(self.watch(), self._warm())
        self._output.release()

    async def _warm(self) -> None:
        await until_ok(f"http://{self.address(self.ports.http)}/v2/health/ready")
        for model in (MODEL, STREAM_MODEL):
            await self._control.command(model, "warm")

    def _note_failure(self, model: str, message: str) -> None:
        if not self._model_failed.is_set():
            self._cause = f"The model {model} failed: {message}"
            self._model_failed.set()

    def _flags(self) -> list[str]:
        http, grpc = (f"ipv6:{self.host}", f"[{self.host}]") if ":" in self.host else (self.host, self.host)
        # Without a plan every tensor is in host memory, and these pools would only cost a CUDA context.
        pools = [] if self._has_plan else ["--pinned-memory-pool-byte-size=0", "--cuda-memory-pool-byte-size=0:0"]
        # Through this API a client could read and write the regions that carry other clients' requests.
        shut = f"shared-memory:unused-key={secrets.token_hex(16)}"
        return [
            f"--model-repository={self._models}",
            # Polling finds the drain marker. The other way to load a model is an API that runs any caller's code.
            "--model-control-mode=poll",
            "--repository-poll-secs=1",
            "--disable-auto-complete-config",
            f"--exit-timeout-secs={_EXIT_SECONDS}",
            "--log-info=false",
            f"--http-address={http}",
            f"--metrics-address={http}",
            f"--grpc-address={grpc}",
            *(f"{flag}={port}" for flag, port in self.ports.by_flag().items()),
            f"--http-restricted-api={shut}",
            f"--grpc-restricted-protocol={shut}",
            *(f"--{api}-header-forward-pattern=(?i)^trace(parent|state)$" for api in ("http", "grpc")),
            "--grpc-keepalive-time=60000",  # cancels the work of a client that has frozen or lost its network
            f"--backend-config=python,shm-region-prefix-name={region_prefix(self._folder)}",
            *triton_flags(self.settings.max_queue),
            *pools,
        ]


async def until_stalled(address: str, patience: float = _STALL_SECONDS) -> None:
    """Notice a Triton that lives and says that it is ready, but takes no more gRPC requests."""
    with closing(GrpcClient(address)) as client:
        while True:
            ping = client.ping()
            for _ in range(12):  # counted in short sleeps, so that a pause of the whole host is not taken for a stall
                await asyncio.sleep(patience / 12)
                if ping.done():
                    break
            else:
                return


def _remove(notes: Iterable[Path]) -> None:
    for note in notes:
        with suppress(OSError):
            note.unlink()
