from concurrent.futures import Future

import numpy as np
import pytest

from f5serve import demo
from f5serve.core.options import Options
from f5serve.jobs.job import Job
from f5serve.jobs.recording import text_job
from f5serve.jobs.store import ChunkStore


class Studio:
    """Runs jobs on a model that answers at once with noise seeded by the text. `fault` may raise for a chunk."""

    def __init__(self, folder):
        self.folder = folder
        self.fault = lambda chunk: None
        self.check = lambda: None
        self.arguments = {}  # more for `Job`

    def synthesize(self, clip, chunk):
        self.fault(chunk)
        self.chunks.append(chunk)
        noise = np.random.default_rng(list(chunk.text.encode())).uniform(-0.5, 0.5, 100 * len(chunk.text))
        future = Future()
        future.set_result(noise.astype(np.float32))
        return future

    def run(self, recordings, description=(), timestamps=False, **options):
        self.chunks, self.progress = [], []
        described = {"fingerprint": "a", "precision": "fp32", "device": "cpu", **dict(description)}
        store = ChunkStore(self.folder / "store")
        job = Job(self.synthesize, described, 1, Options(**options), store, timestamps=timestamps, **self.arguments)
        return job.run(recordings, self.progress.append, self.check)

    def read(self, text, output="book.wav", voice="john", subtitles=None, format=None, **rest):
        return self.run(text_job(text, *demo.clip(voice), self.folder / output, subtitles, format=format), **rest)

    @property
    def texts(self):
        return [chunk.text for chunk in self.chunks]


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)
