"""What one heavy client costs another: a second key's first audio, and the gateway's memory, beside each kind.

Run it from the checkout, on a quiet machine: python -m benchmarks.bystander

Each kind gets a new gateway on loopback, before stand-ins for Triton, with the usual soft limit of 1,024 files. It
exits non-zero if the bystander is refused, or its median wait passes 150 ms, or any wait 2 s.
"""

import json
import resource
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.gateway import SPAWN, UNPACED_STEPS, ask, connect, stand_ins, usage
from tests.support.gateway import gateway_process
from tests.support.texts import passage

MEDIAN_MS, WORST_MS = 150, 2_000
MARKS = "a" + "\u0315\u0300" * 20_000
NUMBERS = "It cost $1,234,567.89 on 12/03/2024, or 98765 units. "


def post(body: object, headers: str = "") -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    length = headers or f"Content-Length: {len(data)}"
    return (
        f"POST /v1/audio/speech HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer heavy\r\n{length}\r\n\r\n".encode() + data
    )


def speech(text: str, **fields: object) -> bytes:
    return post({"input": text, "steps": UNPACED_STEPS, **fields})


# Each is what a client sends, and on how many connections at once.
KINDS: dict[str, tuple[Callable[[], bytes], int]] = {
    "nobody": (bytes, 0),
    "marks as a voice": (partial(speech, "Hello.", voice=MARKS), 32),
    "marks as the text": (partial(speech, MARKS), 32),
    "silent connections": (bytes, 5_000),
    "5,000 page requests": (lambda: b"GET /web/clone.js HTTP/1.1\r\nHost: x\r\n\r\n", 5_000),
    "24 MB of lists": (lambda: post(b'{"input": "Hello.", "a": [' + b"[0]," * 6_000_000 + b"0]}"), 1),
    "24 MB of base64": (lambda: speech("Hello.", reference_audio="A" * 24_000_000, reference_text="A."), 32),
    "a body in 1-byte chunks": (lambda: post(b"1\r\n \r\n" * 200_000, "Transfer-Encoding: chunked"), 1),
    "numbers with a duration": (partial(speech, (NUMBERS * 400)[:20_000], duration=5_000), 32),
    "numbers in Chinese": (partial(speech, "987654321 " * 2_000, language="zh"), 32),
    "books without words": (partial(speech, f"{passage(80)} {'- ' * 99_000}End."), 32),
    "two-hour whole replies": (
        partial(speech, passage(3_400), duration=7_100, stream=False, response_format="wav", sample_rate=48_000),
        8,
    ),
}


def weigh_on(url: str, kind: str, parent: Connection) -> None:
    """Send, read nothing but the statuses when told to, and hang up."""
    make, count = KINDS[kind]
    request, statuses = make(), Counter()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    parent.send(None)
    with ExitStack() as held:
        connections = []
        for _ in range(count):
            connections.append(held.enter_context(socket.create_connection(("127.0.0.1", url.rpartition(":")[2]))))
            with suppress(ConnectionError):
                connections[-1].sendall(request)
        parent.recv()
        for connection in connections:
            try:
                statuses[connection.recv(12, socket.MSG_DONTWAIT)[9:].decode() or "closed"] += 1
            except OSError as error:
                statuses["waiting" if isinstance(error, BlockingIOError) else "closed"] += 1
    parent.send(dict(statuses))


def beside(kind: str, tritons: list[str], seconds: float) -> bool:
    """Whether the bystander was served in time."""
    flags, limited = ("--api-keys", "heavy,light"), ("prlimit", "--nofile=1024:")
    with (
        tempfile.TemporaryDirectory() as folder,
        gateway_process(",".join(tritons), Path(folder), *flags, before=limited) as gateway,
    ):

        def first_audio() -> float:
            started = time.perf_counter()
            with connect(gateway.url) as connection:
                ask(connection, "mp3", "Thanks for calling.", "light").read1()
            return 1000 * (time.perf_counter() - started)

        first_audio()
        ours, theirs = SPAWN.Pipe()
        SPAWN.Process(target=weigh_on, args=(gateway.url, kind, theirs), daemon=True).start()
        ours.recv()
        waits, megabytes, end = [], [usage(gateway)[2]], time.perf_counter() + seconds
        while time.perf_counter() < end:
            waits.append(first_audio())
            megabytes.append(usage(gateway)[2])
            time.sleep(0.02)
        ours.send(None)
        print(
            f"{kind:24} first audio {np.median(waits):5.1f} ms, worst {max(waits):4.0f}; "
            f"memory +{max(megabytes) - megabytes[0]:4.0f} MB; its statuses {ours.recv()}",
            flush=True,
        )
    return np.median(waits) <= MEDIAN_MS and max(waits) <= WORST_MS


def main(
    seconds: Annotated[float, typer.Option(help="For which the bystander is timed beside each kind.")] = 8,
) -> None:
    with stand_ins() as tritons:
        slow = [kind for kind in KINDS if not beside(kind, tritons, seconds)]
    if slow:
        raise SystemExit(f"The bystander waited too long beside: {', '.join(slow)}")


if __name__ == "__main__":
    typer.run(main)
