"""The processes that encode compressed formats."""

import asyncio
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest

from f5serve.audio.encode import FORMATS, Encoder
from f5serve.core.errors import F5ServeError
from f5serve.gateway import encoders
from f5serve.gateway.encoder_worker import PART_BYTES, Output
from f5serve.gateway.encoders import Encoders

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (8, 24_000)).astype(np.float32)


def workers():
    return {each for each in psutil.Process().children() if "f5serve.gateway.encoder_worker" in each.cmdline()}


async def encoded(encoding):
    parts = []
    for index, second in enumerate(NOISE, 1):
        data, left = await encoding.write(second, last=index == len(NOISE))
        parts.append(data)
        while left:
            data, left = await encoding.read()
            parts.append(data)
    assert max(map(len, parts)) <= PART_BYTES
    return b"".join(parts)


def test_streams_that_share_processes_get_the_bytes_of_an_encoder_of_their_own(monkeypatch):
    monkeypatch.setattr(encoders, "STREAMS_A_PROCESS", 1)
    monkeypatch.setattr(encoders, "MAX_PROCESSES", 2)
    outputs, before = (
        [Output(name, 24_000, 48_000, streamed) for name in FORMATS for streamed in (True, False)],
        workers(),
    )

    async def together():
        with closing(Encoders()) as pool, ExitStack() as opened:
            results = await asyncio.gather(*(encoded(opened.enter_context(pool.open(each))) for each in outputs))
            return results, len(workers() - before)

    results, processes = asyncio.run(together())
    for (name, source_rate, rate, streamed, _), result in zip(outputs, results, strict=True):
        own = Encoder(name, source_rate, rate, streamed=streamed)
        assert result == b"".join(own.write(each, last=index == len(NOISE)) for index, each in enumerate(NOISE, 1))
    assert processes == min(2, len(psutil.Process().cpu_affinity()))
    assert workers() <= before


def test_a_process_that_dies_fails_its_streams_and_is_replaced():
    before, mp3 = workers(), Output("mp3", 24_000, 24_000, True)

    async def kill_midway():
        with closing(Encoders()) as pool:
            with pool.open(Output("mp3", 24_000, 7, True)) as wrong, pytest.raises(F5ServeError, match="sample_rate"):
                await wrong.write(NOISE[0])
            with pool.open(mp3) as encoding:
                await encoding.write(NOISE[0])
                (workers() - before).pop().kill()
                for _ in range(2):
                    with pytest.raises(F5ServeError, match="its process has ended"):
                        await encoding.write(NOISE[1])
            with pool.open(mp3) as encoding:
                return await encoded(encoding)

    assert len(asyncio.run(kill_midway())) == pytest.approx(8 * 8_000, rel=0.05)
