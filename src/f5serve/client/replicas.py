"""The Tritons behind a list of names: which exist, which are ready and how much work each holds."""

import logging
import socket
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from f5serve.client.address import GRPC_PORT, join_address, split_address
from f5serve.client.grpc import WRONG_PORT_ADVICE, GrpcClient
from f5serve.core.errors import InputError

log = logging.getLogger(__name__)

WATCH_SECONDS = 1.0
WRONG_PORT_PROBES = 3  # in a row before a warning, since a server that is stopping also hangs up
SILENCE_SECONDS = 15.0  # a lost host resets no connection, so only its silence shows that its calls are lost


@dataclass(eq=False)
class Replica:
    client: GrpcClient
    ready: bool = True
    work: int = 0  # of the chunks that this process has in flight there
    used: float = 0.0
    wrong_port_probes: int = 0
    heard: float = field(default_factory=time.monotonic)


class Replicas:
    """Kept current by a thread that resolves every name again and probes every address."""

    def __init__(self, addresses: Sequence[str]) -> None:
        if not addresses:
            raise InputError("Give at least one Triton address")
        self._names: dict[tuple[str, int], list[str]] = {split_address(name, GRPC_PORT): [] for name in addresses}
        self._listed: dict[str, Replica] = {}
        self._leaving: list[Replica] = []  # no longer behind any name, but still finishing chunks
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self.resolved = threading.Event()  # set once every name has been looked up
        self._watcher = threading.Thread(target=self._watch, name="f5serve-replicas", daemon=True)
        self._watcher.start()

    def __str__(self) -> str:
        return ", ".join(join_address(*name) for name in self._names)

    def by_preference(self) -> list[Replica]:
        """Ready before unready, then by least work, then by longest rest. An unready one may be draining or back."""
        return sorted(self._listed.values(), key=lambda replica: (not replica.ready, replica.work, replica.used))

    def take(self, work: int, avoiding: Collection[Replica]) -> Replica | None:
        """Book `work` on the best replica, until it is released."""
        with self._lock:
            replica = next((replica for replica in self.by_preference() if replica not in avoiding), None)
            if replica:
                replica.work += work
                replica.used = time.monotonic()
            return replica

    def release(self, replica: Replica, work: int) -> None:
        with self._lock:
            replica.work -= work

    def probe(self) -> list[Future[bool]]:
        """Ask every replica whether it is ready, without waiting for the answers."""
        probes = {replica: replica.client.probe() for replica in (*self._listed.values(), *self._leaving)}
        for replica, probe in probes.items():
            probe.add_done_callback(partial(_note_probe, replica))
        return list(probes.values())

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        for replica in (*self._listed.values(), *self._leaving):
            replica.client.close()

    def _watch(self) -> None:
        while not self._closing.is_set():
            self._refresh()
            self.resolved.set()
            self.probe()
            self._closing.wait(WATCH_SECONDS)

    def _refresh(self) -> None:
        for host, port in self._names:
            with suppress(OSError):  # keep the last answer: a name has no address while its only pod drains
                found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                self._names[host, port] = [join_address(str(entry[4][0]), int(entry[4][1])) for entry in found]
        addresses = dict.fromkeys(address for found in self._names.values() for address in found)
        with self._lock:
            known = [*self._listed.values(), *self._leaving]
            lost = [replica for replica in known if replica.work and time.monotonic() - replica.heard > SILENCE_SECONDS]
            kept = {address: replica for address, replica in self._listed.items() if replica not in lost}
            self._listed = {
                address: kept.get(address) or Replica(GrpcClient(address), ready=not known) for address in addresses
            }
            gone = [replica for replica in known if replica not in self._listed.values()]
            self._leaving = [replica for replica in gone if replica.work and replica not in lost]
        for replica in gone:
            if replica in lost:
                log.warning("Triton at %s has been silent for %.0f s", replica.client.address, SILENCE_SECONDS)
            if replica not in self._leaving:
                replica.client.close()


def _note_probe(replica: Replica, probe: Future[bool]) -> None:
    answered = probe.exception() is None
    replica.ready = answered and probe.result()
    if answered:
        replica.heard = time.monotonic()
    replica.wrong_port_probes = replica.wrong_port_probes + 1 if WRONG_PORT_ADVICE in str(probe.exception()) else 0
    if replica.wrong_port_probes == WRONG_PORT_PROBES:
        log.warning("%s", probe.exception())
