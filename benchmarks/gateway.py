"""What the gateway costs: the time that it adds to first audio, and how many listeners to long texts it holds.

Run it from the checkout, on a quiet machine with many cores: python -m benchmarks.gateway

A real `f5serve gateway` talks to stand-ins for Triton that run no model, so that only the gateway is measured. It
exits non-zero if an idle figure is past its limit below, or if the first load of listeners or of sockets does not
hold. A load holds if no stream runs dry, and under 15 ms is added at the 95th percentile.
"""

import json
import multiprocessing
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from benchmarks import sockets
from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.bench import traffic
from f5serve.bench.report import Outcome
from f5serve.bench.speech_api import SpeechApi
from f5serve.client.grpc import GrpcClient
from f5serve.gateway.voices.clips import check_clip, read_upload
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import ModelInfo
from tests.support.agent import Agent
from tests.support.gateway import GatewayProcess, gateway_process
from tests.support.texts import passage
from tests.support.tone_triton import ToneTriton

TEXT = passage(300)  # two minutes, in chunks of the greatest length, each of which is encoded in one burst
IDLE_LIMIT_MS, LOADED_LIMIT_MS = 10, 15
SOCKET_LIMIT_MS, WORDS_LIMIT_MS, CANCEL_LIMIT_MS = 5, 3, 100
SOCKET = "socket"  # in place of a format
LEAD_SECONDS = 1.0  # a stand-in answers a chunk this long before it is due, as a GPU near its capacity would
UNPACED_STEPS = 1  # a request with so many steps is answered at once
JOIN_SECONDS = 20  # as long as an agent's reply, so that the agents' turns stay evenly spread
PROCESSES = min(8, psutil.cpu_count())  # of stand-ins, and of listeners, which would otherwise wait for their own GIL
INFO = ModelInfo.described({"language": "auto"})  # as the gateway sees the stand-ins
SPAWN = multiprocessing.get_context("spawn")


def _serve_stand_in(parent: Connection) -> None:
    triton = ToneTriton(sound=decode(demo.clip()[0])[0], stock=True)
    triton.calls = deque(maxlen=0)
    triton.before = lambda call: (
        call.options.steps == UNPACED_STEPS or call.ended.wait(call.parameters["due_in_ms"] / 1000 - LEAD_SECONDS)
    )
    parent.send(triton.address)
    parent.poll(None)  # until the parent has gone


@contextmanager
def stand_ins() -> Iterator[list[str]]:
    """Their addresses. Each has threads for 256 streams."""
    with ExitStack() as running:
        pipes = [multiprocessing.Pipe() for _ in range(PROCESSES)]
        for _, theirs in pipes:
            process = SPAWN.Process(target=_serve_stand_in, args=(theirs,))
            process.start()
            running.callback(process.kill)
            theirs.close()
        yield [ours.recv() for ours, _ in pipes]


def connect(url: str) -> closing[HTTPConnection]:
    return closing(HTTPConnection(url.removeprefix("http://"), timeout=120))


def ask(connection: HTTPConnection, format: str, text: str = TEXT, key: str = "-", **fields: object) -> HTTPResponse:
    body = json.dumps({"input": text, "response_format": format, **fields})
    connection.request("POST", "/v1/audio/speech", body, {"Authorization": f"Bearer {key}"})
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(response.read().decode())
    return response


def added_first_audio(url: str, triton: str, format: str, text: str, seconds: float) -> np.ndarray:
    """Time a stream's first bytes against a bare gRPC call for its first chunk, by turns. Gives each gap in ms."""
    clip = check_clip(read_upload(*demo.clip()))
    first = next(plan_chunks(text, INFO.pace(clip), INFO.defaults.seeded(), INFO, streaming=True))
    added, end = [], time.perf_counter() + seconds
    with closing(GrpcClient(triton)) as client:
        while time.perf_counter() < end or len(added) < 10:
            with connect(url) as connection:
                connection.connect()
                time.sleep(0.05)  # for the last stream's cancellation
                started = time.perf_counter()
                client.synthesize(clip, replace(first, stream=str(started), first=True)).result()
                between = time.perf_counter()
                ask(connection, format, text).read1()
                added.append(1000 * (time.perf_counter() - between - (between - started)))
    return np.array(added[5:])


def gaps(one: Callable[[], float], other: Callable[[], float], seconds: float) -> np.ndarray:
    """How many ms longer `other` takes than `one`, by turns and each first as often."""
    added, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(added) < 10:
        took = {}
        for timed in (one, other) if len(added) % 2 else (other, one):
            time.sleep(0.05)  # for the last stream's cancellation
            took[timed] = timed()
        added.append(1000 * (took[other] - took[one]))
    return np.array(added[5:])


def idle_agent_faults(url: str, seconds: float) -> Iterator[str]:
    """Time the socket against HTTP, and word times against none, on connections that are already open."""

    def over_http(text: str, **fields: object) -> float:
        with connect(url) as connection:
            connection.connect()
            time.sleep(0.01)
            started = time.perf_counter()
            ask(connection, "pcm", text, **fields).read1()
            return time.perf_counter() - started

    with closing(Agent(url, max_queue=None)) as agent:
        on_socket, events = partial(sockets.first_audio, agent, TEXT), partial(over_http, TEXT, stream_format="sse")
        cases = {
            f"the socket over HTTP at {rate} Hz": (
                partial(over_http, TEXT, sample_rate=rate),
                partial(on_socket, output_format={"sample_rate": rate}),
                SOCKET_LIMIT_MS,
            )
            for rate in (8_000, 24_000)
        }
        cases["word times on the socket"] = partial(on_socket, add_timestamps=False), on_socket, WORDS_LIMIT_MS
        cases["word times in events"] = events, partial(events, timestamps=True), WORDS_LIMIT_MS
        for name, (one, other, limit) in cases.items():
            print(f"Idle, {name}: adds {spread(added := gaps(one, other, seconds))}", flush=True)
            if np.median(added) > limit:
                yield f"More than {limit} ms is added to first audio by {name}"
    for way, times in sockets.cancellation().items():
        print(f"Idle, a {way} reaches Triton in {spread(times)}, at most {times.max():.1f} ms", flush=True)
        if times.max() > CANCEL_LIMIT_MS:
            yield f"A {way} took more than {CANCEL_LIMIT_MS} ms to reach Triton"


def spread(milliseconds: np.ndarray) -> str:
    return "{:.1f} ms (95th percentile {:.1f}, of {})".format(*np.percentile(milliseconds, [50, 95]), len(milliseconds))


def listen_together(url: str, format: str, end: float, starts: np.ndarray) -> list[Outcome]:
    """From each start, a listener plays one stream after another, and hangs up after `end`."""
    api, fields, heard = SpeechApi(url), {"input": TEXT, "response_format": format}, []

    def send(number: int, due: float | None) -> Outcome:
        heard.append(outcome := api.listen(str(number), fields, due, until=end))
        if outcome.cause:
            raise RuntimeError(outcome.error)
        return outcome

    now = time.perf_counter()
    traffic.listeners(send, threading.Event(), joins=(starts - now).tolist(), seconds=end - now)
    return heard


def usage(gateway: GatewayProcess) -> tuple[float, float, float]:
    """The CPU seconds of the gateway and of its encoders, and the megabytes of all, without shared libraries."""
    own = psutil.Process(gateway.process.pid)
    seconds = [sum(each.cpu_times()[:2]) for each in (own, *own.children())]
    memory = [each.memory_info() for each in (own, *own.children())]
    return seconds[0], sum(seconds[1:]), sum(each.rss - each.shared for each in memory) / 1e6


def holds(gateway: GatewayProcess, triton: str, format: str, streams: int, seconds: float) -> bool:
    """Listeners join, and then all listen while first audio is timed."""
    probed = "pcm" if format == SOCKET else format
    with ProcessPoolExecutor(PROCESSES, SPAWN) as processes:
        list(processes.map(time.sleep, [2] * PROCESSES))  # until they have started
        begun = time.perf_counter() + 2
        full, starts = begun + JOIN_SECONDS, begun + np.linspace(0, JOIN_SECONDS, streams, False)
        group = partial(listen_together, gateway.url, format, full + seconds)
        if format == SOCKET:
            group = partial(sockets.talk_together, gateway.url, full + seconds)
        groups = processes.map(group, [starts[index::PROCESSES] for index in range(PROCESSES)])
        time.sleep(full - time.perf_counter())
        before = usage(gateway)
        added = added_first_audio(gateway.url, triton, probed, TEXT, seconds)
        after, elapsed = usage(gateway), time.perf_counter() - full
        heard = [each for group in groups for each in group]
    dry = sum(each.underruns > 0 for each in heard)
    first_audio = np.array([1000 * each.first_audio for each in heard])
    print(
        f"{streams:4} {format} listeners: {dry} of {len(heard)} ran dry. Their first audio {spread(first_audio)}. "
        f"Added under load {spread(added)}. {(after[0] - before[0]) / elapsed:.2f} cores in the gateway and "
        f"{(after[1] - before[1]) / elapsed:.2f} in its encoders, {after[2]:.0f} MB",
        flush=True,
    )
    return not dry and np.percentile(added, 95) < LOADED_LIMIT_MS


def main(
    streams: Annotated[str, typer.Option(help="Loads to try, until one does not hold.")] = "400,600,800",
    agents: Annotated[str, typer.Option("--sockets", help="Loads of speaking sockets, likewise.")] = "400,600",
    format: Annotated[str, typer.Option(help="What the listeners ask for.")] = "mp3",
    seconds: Annotated[float, typer.Option(help="For which each load is timed.")] = 30,
    idle_seconds: Annotated[float, typer.Option(help="For which each idle case is timed. 0 skips them.")] = 10,
) -> None:
    faults = []
    with (
        tempfile.TemporaryDirectory() as folder,
        stand_ins() as tritons,
        gateway_process(",".join(tritons), Path(folder)) as gateway,
    ):
        for idle_format, words in [("pcm", 8), ("pcm", 300), ("mp3", 300)] if idle_seconds else []:
            added = added_first_audio(gateway.url, tritons[0], idle_format, passage(words), idle_seconds)
            print(f"Idle, {idle_format}, {words} words: adds {spread(added)}", flush=True)
            if idle_format == "pcm" and np.median(added) > IDLE_LIMIT_MS:
                faults.append(f"The idle gateway adds more than {IDLE_LIMIT_MS} ms to the first audio of pcm")
        faults += idle_agent_faults(gateway.url, idle_seconds) if idle_seconds else []
        for kind, loads in [(format, streams), (SOCKET, agents)]:
            for index, count in enumerate(map(int, filter(None, loads.split(",")))):
                if not holds(gateway, tritons[0], kind, count, seconds):
                    if not index:
                        faults.append(f"{count} {kind} listeners did not hold on {psutil.cpu_count()} cores")
                    break
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    typer.run(main)
