"""Mixed requests through a real Triton, a tenth of them bad and a tenth cancelled.

    python -m benchmarks.soak [--requests 2000] [--concurrency 32] [--model demo] [--seeded small|stock]

Every good request must get the audio that it gets alone, none may hang, and memory must be flat after the first
quarter. It prints its figures as JSON, and exits with status 1 if any of that fails.
"""

import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from f5serve import demo
from f5serve.bench.seeded import write_seeded
from f5serve.cli.clips import read_clip
from f5serve.cli.main import main
from f5serve.client import http
from f5serve.client.grpc import GrpcClient
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.streaming.model_info import ModelInfo
from tests.support.models import write_micro_model
from tests.support.servers import PATIENCE, Server, start_server, wait_for
from tests.support.texts import passage

MAX_ERROR = 1e-3  # relative; another request's audio is off by more than 1
MAX_GROWTH = 0.05
WAVES = 8  # memory is read between them, with nothing in flight
EXPECTED = {"own audio", "refused", "cancelled"}


@dataclass(frozen=True, eq=False)
class Case:
    route: str
    text: str
    clip: Clip
    options: Options


class Soak:
    def __init__(self, server: Server, client: GrpcClient, cases: int) -> None:
        self._server, self._client, self._random = server, client, random.Random(0)
        self._clips = [read_clip(*demo.clip(name)) for name in demo.VOICES]
        self._bad_transcript = "" if ModelInfo.described(client.describe()).needs_transcript else "word " * 900
        self._alone = {case: self._speak(case) for case in map(self._draw, range(cases))}

    def wave(self, requests: int, concurrency: int) -> Counter[str]:
        """How each request ended."""
        kinds = [{0: self._spoil, 1: self._cancel}.get(number % 10, self._check) for number in range(requests)]
        pool = ThreadPoolExecutor(concurrency)
        calls: list[Future[str]] = [
            pool.submit(kind, self._random.choice(list(self._alone)), self._random.random()) for kind in kinds
        ]
        done, hung = wait(calls, PATIENCE)
        pool.shutdown(wait=False, cancel_futures=True)
        endings = Counter(repr(call.exception()) if call.exception() else call.result() for call in done)
        if hung:
            return endings + Counter(hung=len(hung))
        wait_for(lambda: self._server.metric("queue_depth") + self._server.metric("open_streams") == 0, "no work")
        return endings

    def _draw(self, number: int) -> Case:
        pick = self._random.choice
        options = Options(
            seed=number, steps=pick([1, 2]), cfg_strength=pick([0.0, 2.0]), priority=pick(["live", "live", "bulk"])
        )
        text = pick(["Yes.", "Thanks for calling.", "Room 4 is free.", passage(8), passage(8), passage(45)])
        return Case(("grpc", "stream", "http")[number % 3], text, pick(self._clips), options)

    def _speak(self, case: Case) -> np.ndarray:
        arguments = case.text, case.clip, case.options
        if case.route == "stream":
            return np.concatenate([piece.samples for piece in self._client.stream(*arguments)])
        if case.route == "http":
            return http.speak(self._server.http, *arguments).samples
        return self._client.speak(*arguments).result().samples

    def _check(self, case: Case, chance: float) -> str:
        samples, alone = self._speak(case), self._alone[case]
        same = samples.shape == alone.shape and np.linalg.norm(samples - alone) <= MAX_ERROR * np.linalg.norm(alone)
        return "own audio" if same else "wrong audio"

    def _spoil(self, case: Case, chance: float) -> str:
        spoilt = [
            replace(case, text=" "),
            replace(case, text="word " * 50_000),
            replace(case, clip=replace(case.clip, transcript=self._bad_transcript)),
            replace(case, clip=replace(case.clip, samples=case.clip.samples * np.nan)),
            replace(case, clip=replace(case.clip, samples=case.clip.samples[:300])),
        ]
        try:
            self._speak(spoilt[int(chance * len(spoilt))])
        except InputError:
            return "refused"
        return "bad request accepted"

    def _cancel(self, case: Case, chance: float) -> str:
        """At any moment from its sending to its end."""
        arguments, delay = (case.text, case.clip, case.options), 2 * chance**3
        if case.route != "stream":
            speech = self._client.speak(*arguments)
            wait([speech], delay)
            speech.cancel()
            return "cancelled"
        try:
            with closing(self._client.stream(*arguments, timeout=delay)) as pieces:
                next(pieces)
        except F5ServeError as error:
            if "deadline" not in str(error).lower():
                raise
        return "cancelled"


def _chosen(model: str | None, seeded: str | None, folder: Path) -> Settings | str:
    return write_seeded(model or Settings.model, folder, seeded) if seeded else model or write_micro_model(folder)


def run(requests: int = 2_000, concurrency: int = 32, model: str | None = None, seeded: str | None = None) -> None:
    """Without --model it serves tiny random weights, so that the server's own work is most of the load.

    With --seeded, --model is a stock name, and gets random weights of that size.
    """
    with tempfile.TemporaryDirectory() as folder, start_server(_chosen(model, seeded, Path(folder))) as server:
        with closing(GrpcClient(server.grpc)) as client:
            soak, endings, began = Soak(server, client, cases=48), Counter[str](), time.monotonic()
            megabytes: list[int] = []
            while len(megabytes) < WAVES and "hung" not in endings:
                endings += soak.wave(requests // WAVES, concurrency)
                megabytes.append(server.memory() >> 20)
                typer.echo(f"{endings.total()} requests, {megabytes[-1]} MB", err=True)
        warm = megabytes[: WAVES // 4][-1]
        figures: dict[str, Any] = {
            "endings": endings,
            "seconds": round(time.monotonic() - began),
            "megabytes": megabytes,
            "growth": round(megabytes[-1] / warm - 1, 3),
            "exit_status": server.stop(),
        }
        log = server.log()
    typer.echo(json.dumps(figures))
    if set(endings) != EXPECTED or figures["growth"] > MAX_GROWTH or figures["exit_status"]:
        typer.echo(f"The server's log:\n{log}", err=True)
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(run)
    main(app, "soak")
