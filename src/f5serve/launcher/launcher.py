"""`f5serve serve`: start a Triton for each GPU and the gateway, watch them, and stop them in order."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from f5serve.client.address import join_address
from f5serve.core.errors import SetupError
from f5serve.core.process import Child, ending
from f5serve.core.settings import Settings
from f5serve.launcher import gpus
from f5serve.launcher.binary import find_triton
from f5serve.launcher.exposure import exposure_warning
from f5serve.launcher.local_vocoder import wanted_local_vocoder
from f5serve.launcher.output import standard_error
from f5serve.launcher.ports import Ports, check_free, numeric_host, reachable_host
from f5serve.launcher.triton_server import TritonServer
from f5serve.launcher.waiting import ChildFailed, exit_status, race, together, until_ok

log = logging.getLogger(__name__)

_PARTING_SECONDS = 3  # after the grace, for the gateway to answer the requests that it cuts short


@dataclass(frozen=True)
class GatewayChild:
    host: str
    port: int
    variables: Mapping[str, str]

    @property
    def url(self) -> str:
        return f"http://{join_address(reachable_host(self.host), self.port)}"


def serve(
    settings: Settings,
    host: str,
    ports: Ports,
    *,
    gateway: GatewayChild | None,
    on_gpus: str | None,
    stream_buffer_mb: int,
    grace: float,
    announce: Callable[[str], None],
) -> None:
    """Return after a signal and a drain of up to `grace` seconds. A fault is raised, after the same drain."""
    wanted_local_vocoder()  # the build reads it too, but only after the gateway has started
    triton, host = find_triton(), numeric_host(host)
    settings, devices = gpus.place(settings, on_gpus)
    servers = [
        TritonServer(triton, settings, stream_buffer_mb, host, ports.of_replica(index), gpu)
        for index, gpu in enumerate(devices)
    ]
    wanted = [(flag, host, port) for server in servers for flag, port in server.ports.by_flag().items()]
    if gateway:
        gateway = replace(gateway, host=numeric_host(gateway.host))
        wanted.append(("--gateway-port", gateway.host, gateway.port))
    check_free(wanted)
    if warning := exposure_warning(triton, host):
        log.warning("%s", warning)
    asyncio.run(_Launcher(servers, gateway, grace).run(announce))


class _Launcher:
    def __init__(self, servers: list[TritonServer], gateway: GatewayChild | None, grace: float) -> None:
        self._servers = servers
        self._gateway = gateway
        self._grace = grace
        self._gateway_process: Child | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()

    async def run(self, announce: Callable[[str], None]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, number)
        async with AsyncExitStack() as cleanup:
            for server in self._servers:
                cleanup.push_async_callback(server.close)
            if self._gateway:  # first, so that a mistake in its settings shows before engines are built
                stderr = cleanup.enter_context(standard_error("gateway"))
                self._gateway_process = cleanup.enter_context(self._open_gateway(self._gateway, stderr))
            if await race(self._signals.get(), self._watch_gateway(), self._start()) == 0:
                return
            announce(self._summary())
            await self._serve()

    def _open_gateway(self, gateway: GatewayChild, stderr: int | None) -> Child:
        tritons = ",".join(server.address(server.ports.grpc) for server in self._servers)
        flags = f"--triton={tritons}", f"--host={gateway.host}", f"--port={gateway.port}"
        return Child.python("f5serve", "gateway", *flags, variables=gateway.variables, stderr=stderr)

    async def _start(self) -> None:
        await together(server.build() for server in self._servers)
        await together(server.start() for server in self._servers)
        if self._gateway:
            await race(until_ok(f"{self._gateway.url}/ready"), *(server.watch() for server in self._servers))

    async def _serve(self) -> None:
        """When one Triton fails the others drain, and the gateway moves its requests to them."""
        watchers = {server: asyncio.ensure_future(server.watch(ping=True)) for server in self._servers}
        fault: BaseException | None = None
        try:
            await race(self._signals.get(), self._watch_gateway(), _first(watchers.values()))
        except (SetupError, ChildFailed) as error:
            fault = error
        if alive := {server: watcher for server, watcher in watchers.items() if not watcher.done()}:
            log.info("Stopping. Accepted requests have %g s to finish; a second signal stops at once", self._grace)
            drain = self._drain(alive, failing_over=len(alive) < len(watchers))
            if await race(drain, self._wait_out_grace(), self._signals.get()):
                log.warning("Stopping without waiting for the remaining requests")
        for watcher in watchers.values():
            watcher.cancel()
        endings = await asyncio.gather(*watchers.values(), return_exceptions=True)
        if fault := fault or next((each for each in endings if isinstance(each, SetupError)), None):
            raise fault

    async def _wait_out_grace(self) -> None:
        await asyncio.sleep(self._grace)
        if self._gateway_process:
            await race(exit_status(self._gateway_process), asyncio.sleep(_PARTING_SECONDS))

    async def _drain(self, alive: Mapping[TritonServer, asyncio.Future[None]], *, failing_over: bool) -> None:
        """The gateway's streams have chunks still to send, so every Triton outlasts it."""
        gateway = asyncio.ensure_future(self._stop_gateway())
        if failing_over:  # a first chunk that it moves from the dead Triton would be refused as a new request
            await gateway

        async def stop(server: TritonServer) -> None:
            await server.drain()
            await asyncio.shield(gateway)
            await server.finish()

        await together(race(stop(server), asyncio.wait([watcher])) for server, watcher in alive.items())

    async def _stop_gateway(self) -> None:
        if self._gateway_process:
            self._gateway_process.terminate()
            await exit_status(self._gateway_process)

    async def _watch_gateway(self) -> None:
        status = await (exit_status(self._gateway_process) if self._gateway_process else asyncio.Future[int]())
        raise ChildFailed if status > 0 else SetupError(f"The gateway {ending(status)}")

    def _summary(self) -> str:
        parts = [
            f"Triton HTTP {each.address(each.ports.http)}, gRPC {each.address(each.ports.grpc)}, "
            f"metrics {each.address(each.ports.metrics)}"
            for each in self._servers
        ]
        if self._gateway:
            parts.insert(0, f"web page and OpenAI API at {self._gateway.url}")
        return f"Ready: {'; '.join(parts)}"


async def _first(watchers: Iterable[asyncio.Future[None]]) -> None:
    """Raise the first fault. Cancelling this leaves the watchers running."""
    done, _ = await asyncio.wait(watchers, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
