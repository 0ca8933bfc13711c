"""Voice agents on /tts/websocket, for benchmarks/gateway.py."""

import asyncio
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from f5serve.bench.report import Outcome
from tests.support.agent import TELEPHONE, Agent, message, socket_url
from tests.support.gateway import gateway_process
from tests.support.texts import passage
from tests.support.tone_triton import ToneTriton

REPLY = f"Of course, that comes to $12.50 in all. {passage(40)}"
TOKEN_CHARACTERS, TOKENS_A_SECOND = 4, 100


async def _turn(socket: ClientConnection, id: str) -> Outcome:
    """Its times count from the first token."""

    async def write() -> None:
        for start in range(0, len(REPLY), TOKEN_CHARACTERS):
            await socket.send(message(REPLY[start : start + TOKEN_CHARACTERS], id, more=True))
            await asyncio.sleep(1 / TOKENS_A_SECOND)
        await socket.send(message("", id))

    outcome, words = Outcome(id, REPLY, started=time.perf_counter()), 0
    writing = asyncio.create_task(write())
    while (answer := json.loads(await socket.recv()))["type"] != "done":
        if answer["type"] == "error":
            raise RuntimeError(answer["error"])
        if answer["type"] == "timestamps":
            words += len(answer["word_timestamps"]["words"])
        elif (samples := len(answer["data"]) * 3 // 8) > 1:  # one keeps the context alive
            outcome.play(time.perf_counter() - outcome.started, samples / TELEPHONE["sample_rate"])
    await writing
    if words != len(REPLY.split()):
        raise RuntimeError(f"{words} of {len(REPLY.split())} words were timed")
    return outcome


def talk_together(url: str, end: float, starts: np.ndarray) -> list[Outcome]:
    """From each start, one socket speaks reply after reply with no gap, each fed token by token."""

    async def talk(start: float) -> list[Outcome]:
        heard = []
        async with connect(socket_url(url), proxy=None) as socket:
            while start < end:
                await asyncio.sleep(start - time.perf_counter())
                heard.append(turn := await _turn(socket, f"turn-{len(heard)}"))
                start = turn.started + turn.played_until
        return heard

    async def together() -> list[list[Outcome]]:
        return await asyncio.gather(*map(talk, starts))

    return [each for heard in asyncio.run(together()) for each in heard]


def first_audio(agent: Agent, text: str, **fields: object) -> float:
    """Seconds, for a whole text in one message. The context is then cancelled."""
    id, started = f"at-{time.perf_counter()}", time.perf_counter()
    agent.send(text, id, language=None, **fields)
    agent.until(id, ["chunk"])
    seconds = time.perf_counter() - started
    agent.cancel(id)
    return seconds


def cancellation(count: int = 50) -> dict[str, np.ndarray]:
    """Milliseconds from a client's cancel, and from its close, until Triton has heard of it."""
    times: dict[str, list[float]] = {"cancel": [], "close": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ToneTriton()) as triton,
        gateway_process(triton.address, Path(folder)) as gateway,
    ):
        triton.before = lambda call: call.ended.wait()
        for number, way in enumerate([*times] * count, 1):
            with closing(Agent(gateway.url)) as agent:
                agent.send(REPLY)
                triton.wait_for_calls(number)
                started = time.perf_counter()
                getattr(agent, way)()
                if not triton.calls[-1].ended.wait(10):
                    raise RuntimeError(f"A {way} did not reach Triton")
                times[way].append(1000 * (time.perf_counter() - started))
    return {way: np.array(each) for way, each in times.items()}
