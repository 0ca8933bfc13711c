"""What the gateway costs: the time that it adds to first audio, and how many mp3 streams one process holds.

Run it from the checkout, on a quiet machine: python -m benchmarks.gateway

A real `f5serve gateway` talks to stand-ins for Triton that run no model, so that only the gateway is measured. It
exits non-zero if the gateway adds more than 10 ms to the median first audio of pcm.
"""

import json
import multiprocessing
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.encode import FORMATS
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.gateway.voices.voice import check_clip
from f5serve.narrator.script import write_script
from f5serve.text.reading import Reading
from tests.support.gateway import GatewayProcess, gateway_process
from tests.support.texts import passage
from tests.support.tone_triton import CHARACTERS_A_SECOND, ToneTriton

TEXT = passage(50)
TEXT_SECONDS = len(TEXT) / CHARACTERS_A_SECOND
ADDED_LIMIT_MS = 10
LEAD_SECONDS = 1.0  # a stand-in answers a chunk this long before it is due, as a GPU near its capacity would
REPLICAS = 4  # each has threads for 256 streams


def _serve_stand_ins(parent: Connection) -> None:
    speech = decode(demo.clip()[0])[0]
    tritons = [ToneTriton(sound=speech, stock=True) for _ in range(REPLICAS)]
    for triton in tritons:
        triton.calls = deque(maxlen=0)
        triton.before = lambda call: call.ended.wait(call.parameters["due_in_ms"] / 1000 - LEAD_SECONDS)
    parent.send([triton.address for triton in tritons])
    parent.poll(None)  # until the parent has gone


@contextmanager
def stand_ins() -> Iterator[list[str]]:
    """Their addresses. They have a process of their own, so that they hold up no listener."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve_stand_ins, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()


def connect(gateway: GatewayProcess) -> closing[HTTPConnection]:
    return closing(HTTPConnection(gateway.url.removeprefix("http://"), timeout=120))


def ask(connection: HTTPConnection, format: str, text: str = TEXT) -> HTTPResponse:
    connection.request("POST", "/v1/audio/speech", json.dumps({"input": text, "response_format": format}))
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(response.read().decode())
    return response


def added_first_audio(gateway: GatewayProcess, triton: str, format: str, words: int, rounds: int) -> float:
    """Time a stream's first bytes against a bare gRPC call for its first chunk, by turns. Gives the median in ms."""
    path, transcript = demo.clip()
    speaker = check_clip(*decode(path), transcript)
    text = passage(words)
    line = next(write_script(text, speaker.pace, Options(), Reading("auto"), streaming=True).lines)
    times = []
    with closing(GrpcClient(triton)) as client:
        for index in range(rounds + 5):
            with connect(gateway) as connection:
                connection.connect()
                time.sleep(0.02)  # for the last stream's cancellation
                started = time.perf_counter()
                client.submit(speaker.clip, Chunk(line.text, line.options, str(index), 0, 0.0, True)).result()
                between = time.perf_counter()
                ask(connection, format, text).read1()
                times.append((between - started, time.perf_counter() - between))
    direct, through = 1000 * np.array(times[5:]).T
    median, p95 = np.percentile(through - direct, [50, 95])
    print(
        f"{format}, {words} words: first audio {np.median(direct):.1f} ms direct and {np.median(through):.1f} ms "
        f"through the gateway, which adds {median:.1f} ms (95th percentile {p95:.1f} ms)"
    )
    return float(median)


@dataclass
class Heard:
    first_audio: float
    ran_dry: bool


def listen(gateway: GatewayProcess, start: float, end: float) -> list[Heard]:
    """Play one mp3 stream after another in real time, each from its first byte."""
    heard = []
    with connect(gateway) as connection:
        while start < end:
            time.sleep(max(0.0, start - time.perf_counter()))
            asked = time.perf_counter()
            response, first, dry = ask(connection, "mp3"), None, False
            while data := response.read1():
                now = time.perf_counter()
                if first is None:
                    first = start = now
                dry |= now > start
                start += 8 * len(data) / FORMATS["mp3"].bit_rate
            heard.append(Heard(first - asked, dry))
    return heard


def holds(gateway: GatewayProcess, streams: int) -> bool:
    """Listeners join over one passage's time, and then all listen for another. /health shows the event loop's delay."""
    process, begun = psutil.Process(gateway.process.pid), time.perf_counter()
    full, end = begun + TEXT_SECONDS, begun + 2 * TEXT_SECONDS
    delays = []
    with ThreadPoolExecutor(streams) as threads, connect(gateway) as connection:
        listeners = [threads.submit(listen, gateway, start, end) for start in np.linspace(begun, full, streams, False)]
        time.sleep(max(0.0, full - time.perf_counter()))
        process.cpu_percent()
        while (asked := time.perf_counter()) < end:
            connection.request("GET", "/health")
            connection.getresponse().read()
            delays.append(1000 * (time.perf_counter() - asked))
            time.sleep(0.05)
        cores, megabytes = process.cpu_percent() / 100, process.memory_info().rss / 1e6
    heard = [each for listener in listeners for each in listener.result()]
    dry, first_audio = sum(each.ran_dry for each in heard), np.percentile([each.first_audio for each in heard], 95)
    print(
        f"{streams:4} mp3 streams: {dry} of {len(heard)} ran dry, first audio p95 {1000 * first_audio:.0f} ms, "
        f"/health median {np.median(delays):.1f} ms and worst {max(delays):.0f} ms, "
        f"{cores:.2f} cores, {megabytes:.0f} MB"
    )
    return not dry


def main(
    rounds: Annotated[int, typer.Option(help="Requests timed for each format and length.")] = 200,
    streams: Annotated[
        str, typer.Option(help="Loads to try, until a stream runs dry.")
    ] = "100,200,300,400,500,600,800",
) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        stand_ins() as tritons,
        gateway_process(",".join(tritons), Path(folder)) as gateway,
    ):
        added = max(added_first_audio(gateway, tritons[0], "pcm", words, rounds) for words in (8, 300))
        added_first_audio(gateway, tritons[0], "mp3", 300, rounds)
        held = 0
        for count in map(int, filter(None, streams.split(","))):
            if not holds(gateway, count):
                break
            held = count
    if streams:
        print(f"The most mp3 streams that one process held: {held}, on {psutil.cpu_count()} cores shared with the load")
    if added > ADDED_LIMIT_MS:
        raise SystemExit(f"The gateway adds more than {ADDED_LIMIT_MS} ms to the first audio of pcm")


if __name__ == "__main__":
    typer.run(main)
