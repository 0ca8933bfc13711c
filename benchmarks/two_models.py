"""Two models on one GPU behind one gateway, on the standard request.

    python -m benchmarks.two_models FIRST SECOND [--listeners 16] [--seconds 20]

Both are stock names, and get seeded weights. It times each while the other is idle, and then holds that many listeners
on each at once. It prints each figure as a line of JSON, and exits with status 1 if a listener is badly served.
"""

import json
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import typer

from benchmarks.families import Figure, audience, first_audio, hold, serving, show, store_voice, target, write_model
from f5serve.bench.settings import Target
from f5serve.cli.main import main
from f5serve.client.http import direct
from f5serve.gateway.config import DEFAULT_MODEL
from tests.support.gateway import gateway_process
from tests.support.servers import Server

SECOND = "second"


def listen(url: str, triton: Target, count: int, seconds: float) -> tuple[dict[str, Any], bool]:
    """In a process of its own, since listeners need a main thread."""
    with closing(audience(url, triton, triton.model_name)) as listeners:
        return hold(listeners, count, seconds)


def measure(first: Server, second: Server, listeners: int, seconds: float, repeats: int = 10) -> Iterator[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = f"--route={SECOND}={second.grpc}", "--max-concurrent=512"
        url, targets = stack.enter_context(gateway_process(first.grpc, folder, *flags)).url, {}
        for name, server in {DEFAULT_MODEL: first, SECOND: second}.items():
            store_voice(server, folder / "voices", name, model=name)
            request = json.dumps({"input": "Hello.", "voice": name, "stream": False}).encode()
            with direct.open(f"{url}/v1/audio/speech", request) as reply:
                yield f"the voice of {name} is spoken by", reply.headers["X-Model"], reply.headers["X-Model"] == name
            targets[name] = target(server, model_name=name)
            with closing(audience(url, targets[name], name)) as alone:
                yield f"{name} alone: first audio, median ms", first_audio(alone, repeats), True
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            held = {name: pool.submit(listen, url, each, listeners, seconds) for name, each in targets.items()}
        for name, figures in held.items():
            yield f"{name}, with {listeners} listeners on each", *figures.result()


def run(first: str, second: str, listeners: int = 16, seconds: float = 20.0, size: str = "stock") -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folders = Path(scratch, "first"), Path(scratch, SECOND)
        for name, folder in zip((first, second), folders, strict=True):
            write_model(name, folder, size)
        met = show(measure(*(stack.enter_context(serving(folder)) for folder in folders), listeners, seconds))
    if not met:
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(run)
    main(app, "two_models")
