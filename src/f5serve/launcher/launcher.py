"""`f5serve serve`: start a Triton for each GPU and the gateway, watch them, and stop them in order."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field

from f5serve.client.address import join_address
from f5serve.core.errors import SetupError
from f5serve.core.fields import check_range
from f5serve.core.settings import Settings
from f5serve.launcher import gpus, liveness
from f5serve.launcher.binary import find_triton
from f5serve.launcher.child import ChildFailed, child, ending, f5serve_command, race, terminate, together, until_ok
from f5serve.launcher.exposure import exposure_warning
from f5serve.launcher.output import standard_error
from f5serve.launcher.ports import Ports, check_free, numeric_host, reachable_host
from f5serve.launcher.replica import Replica

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    host: str
    port: int
    variables: Mapping[str, str] = field(default_factory=dict)


def serve(
    settings: Settings,
    host: str,
    ports: Ports,
    *,
    gateway: Gateway | None,
    on_gpus: str | None,
    stream_buffer_mb: int,
    grace: float,
    announce: Callable[[str], None],
) -> None:
    """Return after a signal and a drain of up to `grace` seconds. A fault is raised, after the same drain."""
    check_range("grace", grace, (0, 86_400))
    triton, host = find_triton(), numeric_host(host)
    settings, devices = gpus.place(settings, on_gpus)
    replicas = [
        Replica(triton, settings, stream_buffer_mb, host, ports.of_replica(index), gpu)
        for index, gpu in enumerate(devices)
    ]
    wanted = [(flag, host, port) for replica in replicas for flag, port in replica.ports.by_flag().items()]
    if gateway:
        gateway = Gateway(numeric_host(gateway.host), gateway.port, gateway.variables)
        wanted.append(("--gateway-port", gateway.host, gateway.port))
    check_free(wanted)
    if warning := exposure_warning(triton, host):
        log.warning("%s", warning)
    asyncio.run(_Launcher(replicas, gateway, grace).run(announce))


class _Launcher:
    def __init__(self, replicas: list[Replica], gateway: Gateway | None, grace: float) -> None:
        self._replicas = replicas
        self._gateway = gateway
        self._grace = grace
        self._gateway_process: asyncio.subprocess.Process | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()

    async def run(self, announce: Callable[[str], None]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, number)
        async with AsyncExitStack() as cleanup:
            for replica in self._replicas:
                cleanup.push_async_callback(replica.close)
            if self._gateway:  # first, so that a mistake in its settings shows before engines are built
                stderr = cleanup.enter_context(standard_error("gateway"))
                self._gateway_process = await cleanup.enter_async_context(self._open_gateway(self._gateway, stderr))
            if await race(self._signals.get(), self._watch_gateway(), self._start()) == 0:
                return
            announce(self._summary())
            await self._serve()

    def _open_gateway(
        self, gateway: Gateway, stderr: int | None
    ) -> AbstractAsyncContextManager[asyncio.subprocess.Process]:
        tritons = ",".join(replica.address(replica.ports.grpc) for replica in self._replicas)
        flags = {"triton": tritons, "host": gateway.host, "port": gateway.port, "grace": self._grace}
        command = f5serve_command("gateway", *(f"--{name}={value}" for name, value in flags.items()))
        return child(command, gateway.variables, stderr=stderr)

    async def _start(self) -> None:
        await together(replica.build() for replica in self._replicas)
        await together(replica.start() for replica in self._replicas)
        if self._gateway:
            ready = until_ok(reachable_host(self._gateway.host), self._gateway.port, "/ready")
            await race(ready, *(replica.watch() for replica in self._replicas))

    async def _serve(self) -> None:
        """When one Triton fails the others drain, and the gateway moves its requests to them."""
        watchers = {replica: asyncio.ensure_future(_watch(replica)) for replica in self._replicas}
        fault: BaseException | None = None
        try:
            await race(self._signals.get(), self._watch_gateway(), _first(watchers.values()))
        except (SetupError, ChildFailed) as error:
            fault = error
        if alive := {replica: watcher for replica, watcher in watchers.items() if not watcher.done()}:
            log.info("Stopping. Accepted requests have %g s to finish; a second signal stops at once", self._grace)
            drain = self._drain(alive, failing_over=len(alive) < len(watchers))
            if await race(drain, asyncio.sleep(self._grace), self._signals.get()):
                log.warning("Stopping without waiting for the remaining requests")
        for watcher in watchers.values():
            watcher.cancel()
        endings = await asyncio.gather(*watchers.values(), return_exceptions=True)
        if fault := fault or next((each for each in endings if isinstance(each, SetupError)), None):
            raise fault

    async def _drain(self, alive: Mapping[Replica, asyncio.Future[None]], *, failing_over: bool) -> None:
        """The gateway's streams have chunks still to send, so every Triton outlasts it."""
        gateway = asyncio.ensure_future(self._stop_gateway())
        if failing_over:  # a first chunk that it moves from the dead Triton would be refused as a new request
            await gateway

        async def stop(replica: Replica) -> None:
            await replica.drain()
            await asyncio.shield(gateway)
            await replica.finish()

        await together(race(stop(replica), asyncio.wait([watcher])) for replica, watcher in alive.items())

    async def _stop_gateway(self) -> None:
        if self._gateway_process:
            await terminate(self._gateway_process)

    async def _watch_gateway(self) -> None:
        status = await (self._gateway_process.wait() if self._gateway_process else asyncio.Future[int]())
        raise ChildFailed if status > 0 else SetupError(f"The gateway {ending(status)}")

    def _summary(self) -> str:
        parts = [
            f"Triton HTTP {each.address(each.ports.http)}, gRPC {each.address(each.ports.grpc)}, "
            f"metrics {each.address(each.ports.metrics)}"
            for each in self._replicas
        ]
        if self._gateway:
            address = join_address(reachable_host(self._gateway.host), self._gateway.port)
            parts.insert(0, f"web page and OpenAI API at http://{address}")
        return f"Ready: {'; '.join(parts)}"


async def _watch(replica: Replica) -> None:
    if await race(replica.watch(), liveness.until_stalled(replica.address(replica.ports.grpc))):
        await replica.close()
        raise SetupError(liveness.STALLED)


async def _first(watchers: Iterable[asyncio.Future[None]]) -> None:
    """Raise the first fault. Cancelling this leaves the watchers running."""
    done, _ = await asyncio.wait(watchers, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
