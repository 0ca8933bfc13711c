import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from f5serve import demo
from f5serve.cli.clips import read_clip
from f5serve.client.grpc import GrpcClient
from f5serve.core.options import Options
from tests.support.servers import PATIENCE, start_server, wait_for

JOHN, LJSPEECH = (read_clip(*demo.clip(name)) for name in demo.VOICES)
QUICK = Options(steps=1, cfg_strength=0.0, seed=1)
# With faults/sitecustomize.py. A held request makes no progress while the gate's file exists.
HELD, OUT_OF_MEMORY, NOT_FINITE, FATAL, WATCHED = (replace(QUICK, sway=sway) for sway in (0.1, 0.2, 0.3, 0.4, 0.5))
# The first stops its model taking calls, until a file "unblock" appears. The second is planned until the gate opens.
BLOCKING, ENDLESS_PLAN, PRINTING = (replace(QUICK, sway=sway) for sway in (0.6, 0.7, 0.8))


def same_audio(one, other):
    return one.shape == other.shape and np.linalg.norm(one - other) <= 1e-3 * np.linalg.norm(other)


def speak(client, text="Hello there.", clip=JOHN, options=QUICK):
    return client.speak(text, clip, options).result().samples


def stream(client, text="Hello there.", clip=JOHN, options=QUICK):
    return np.concatenate([piece.samples for piece in client.stream(text, clip, options)])


def in_background(work, *arguments, **keywords):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments, **keywords)
    pool.shutdown(wait=False)
    return future


def wait_for_metric(server, name, value, **labels):
    wait_for(lambda: server.metric(name, **labels) == value, f"{name} to be {value}")


def wait_until_idle(server):
    wait_for_metric(server, "queue_depth", 0)
    wait_for_metric(server, "open_streams", 0)


@contextmanager
def faulty_server(model, folder, *flags, env=None, **keywords):
    """A server that obeys the options above, its client, and the gate, which starts open."""
    gate = folder / "gate"
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent / "faults"), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "FAULT_GATE": str(gate), **(env or {})}
    with start_server(model, *flags, env=env, **keywords) as server, closing(GrpcClient(server.grpc)) as client:
        try:
            yield server, client, gate
        finally:
            gate.unlink(missing_ok=True)


@contextmanager
def leaving_nothing(server, *, soon=False):
    """The block must end the server, and with it, or `soon` after, every process, file and shared memory region."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    commands = [word for process in processes for word in process.cmdline()]
    folders = {Path(found[1]) for word in commands if (found := re.search(r"(/.*/f5serve-\w+)/models$", word))}

    def files():
        regions = [region for folder in folders for region in Path("/dev/shm").glob(f"*{folder.name}*")]
        return regions + [folder for folder in folders if folder.exists()]

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert folders
    assert soon or len(files()) == 5 * len(folders)  # the folder, its owner's lock and a region for each model
    yield
    wait_for(lambda: not files(), "its files to go", patience=PATIENCE if soon else 0)
    wait_for(lambda: not any(map(running, processes)), "its processes to end")
