import asyncio
import threading

import pytest

from f5serve.launcher.triton_server import until_stalled
from tests.support.scripted_triton import PATIENCE, ScriptedTriton

pytestmark = pytest.mark.slow


def watch(address, patience, seconds):
    asyncio.run(asyncio.wait_for(until_stalled(address, patience), seconds))


def test_a_triton_that_takes_no_calls_is_noticed():
    pinged, over = threading.Event(), threading.Event()

    class Stalled(ScriptedTriton):
        def ModelInfer(self, request, context):
            pinged.set()
            over.wait(PATIENCE)

    triton = Stalled(None)
    triton.start()
    try:
        watch(triton.address, patience=1, seconds=PATIENCE)
        assert pinged.is_set()
    finally:
        over.set()
        triton.stop()


def test_a_sound_triton_is_left_alone_and_logs_nothing(micro_server):
    before = micro_server.log()
    with pytest.raises(asyncio.TimeoutError):
        watch(micro_server.grpc, patience=2, seconds=2.5)
    assert micro_server.log() == before
