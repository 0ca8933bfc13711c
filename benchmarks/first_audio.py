"""A live stream's first audio through a real Triton: idle, after a hang-up, and beside other work.

    python -m benchmarks.first_audio [--model demo] [--steps 16]

It prints medians in milliseconds as JSON, and exits with status 1 if one misses its target.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import typer

from f5serve.cli.clips import read_clip
from f5serve.cli.main import main
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import UnavailableError
from f5serve.core.options import Options
from tests.support.models import write_micro_model
from tests.support.servers import Server, start_server, wait_for
from tests.support.texts import passage

CLIP = read_clip(None, None)
REPEATS = 7
TARGETS = {"300_words": 1.2, "after_a_hang_up": 1.5, "beside_300_bulk": 3.0, "beside_24_streams": 3.0}  # times idle
HANG_UP_SECONDS = 0.1  # within which a cancelled request's work is gone


def first_audio(client: GrpcClient, options: Options, words: int = 8) -> float:
    began = time.perf_counter()
    with closing(client.stream(passage(words), CLIP, options)) as pieces:
        next(pieces)
        return 1000 * (time.perf_counter() - began)


def measure(server: Server, client: GrpcClient, options: Options) -> dict[str, float]:
    def median(before: Callable[[], object], words: int = 8) -> float:
        times = []
        for _ in range(REPEATS):
            before()
            times.append(first_audio(client, options, words))
        return round(statistics.median(times), 1)

    def until(depth: Callable[[float], bool]) -> None:
        time.sleep(0.3)  # for the metrics to be published
        wait_for(lambda: depth(server.metric("queue_depth")), "the queue")

    def idle() -> None:
        until(lambda depth: depth == 0)

    def pause() -> None:
        time.sleep(HANG_UP_SECONDS)

    def hang_up() -> None:
        idle()
        first_audio(client, options, words=2_500)
        pause()

    def listen(other: GrpcClient) -> None:
        with suppress(UnavailableError):
            for _ in other.stream(passage(2_500), CLIP, options):
                pass

    figures = {"idle": median(idle), "300_words": median(idle, 300), "after_a_hang_up": median(hang_up)}
    with closing(GrpcClient(server.grpc)) as other:
        for _ in range(300):
            other.speak(passage(100), CLIP, replace(options, priority="bulk"))
        until(lambda depth: depth > 250)
        figures["beside_300_bulk"] = median(pause)
    idle()
    with ThreadPoolExecutor(24) as pool, closing(GrpcClient(server.grpc)) as other:
        opened = server.metric("first_audio_seconds_count")
        for _ in range(24):
            pool.submit(listen, other)
        wait_for(lambda: server.metric("first_audio_seconds_count") >= opened + 24, "24 streams to open")
        figures["beside_24_streams"] = median(pause)
    return figures


def run(model: str | None = None, steps: int | None = None) -> None:
    """Without --model it serves tiny random weights. F5SERVE_* variables reach the server."""
    with (
        tempfile.TemporaryDirectory() as folder,
        start_server(model or write_micro_model(Path(folder))) as server,
        closing(GrpcClient(server.grpc)) as client,
    ):
        figures = measure(server, client, Options(steps=steps))
    typer.echo(json.dumps(figures))
    if any(figures[name] > times * figures["idle"] for name, times in TARGETS.items()):
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(run)
    main(app, "first_audio")
