import sys

import pytest

from tests.support.programs import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]


def test_the_loop_is_at_rest_when_python_exits():
    program = """
import asyncio, atexit, threading, time
working = threading.Event()
atexit.register(lambda: print("at work" if working.wait(0.5) else "at rest"))  # the first in runs last
from f5serve.core.event_loop import spawn
async def busy():
    while True:
        working.set()
        time.sleep(0.05)
        working.clear()
        await asyncio.sleep(0)
spawn(busy())
working.wait()
"""
    result = run(sys.executable, "-c", program)
    assert (result.stdout, result.stderr) == ("at rest\n", "")


def test_an_exit_handler_may_use_the_loop():
    program = """
import asyncio, atexit
from f5serve.core.event_loop import spawn
atexit.register(lambda: print(spawn(asyncio.sleep(0, "goodbye")).result(30)))
spawn(asyncio.sleep(0)).result()
"""
    result = run(sys.executable, "-c", program)
    assert (result.stdout, result.stderr) == ("goodbye\n", "")
