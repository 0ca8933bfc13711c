"""The demo voice speaks through Triton, and Whisper checks the words."""

from contextlib import closing

import numpy as np
import pytest

from f5serve import Synthesizer
from f5serve.asr.transcriber import Transcriber
from f5serve.bench.wer import error_rate
from f5serve.cli.clips import read_clip
from f5serve.client.grpc import GrpcClient
from f5serve.core.options import Options
from f5serve.families.f5 import family

pytestmark = pytest.mark.slow

SENTENCES = [
    "The morning train was late again, so we walked to the office.",
    "Please let me know if there is anything else you need.",
    "She opened the letter and read it slowly by the fire.",
]
BOUND, SAMPLE_RATE = 0.15, 24_000
PAUSE = np.zeros(SAMPLE_RATE // 2, np.float32)


@pytest.fixture(scope="module")
def word_errors():
    whisper = Transcriber("openai/whisper-base")

    def word_errors(texts, clips):
        """Whisper takes as long for 30 s as for one, so it hears the clips together."""
        heard = whisper.transcribe(
            np.concatenate([part for clip in clips for part in (clip, PAUSE)]), SAMPLE_RATE, "en"
        )
        print(f"Whisper heard: {heard}")
        return error_rate([" ".join(texts)], [heard])

    return word_errors


@pytest.fixture
def client(demo_server):
    with closing(GrpcClient(demo_server.grpc)) as client:
        yield client


def test_sentences_sent_together_say_their_words(client, word_errors):
    clip, steps = read_clip(None, None), (16, 7, 7)
    replies = [client.speak(text, clip, Options(steps=n, seed=1)) for text, n in zip(SENTENCES, steps, strict=True)]
    assert word_errors(SENTENCES, [reply.result(300).samples for reply in replies]) <= BOUND


def test_the_pieces_of_a_stream_say_their_words_in_order(client, word_errors):
    texts = SENTENCES[:2]
    pieces = list(client.stream(" ".join(texts), read_clip(None, None), Options(steps=7, seed=1), timeout=300))
    assert len(pieces) > 1
    assert word_errors(texts, [np.concatenate([piece.samples for piece in pieces])]) <= BOUND


def test_a_sampler_that_stops_short_breaks_the_bound(word_errors, monkeypatch):
    tts, grid = Synthesizer.load("demo"), family.time_grid
    monkeypatch.setattr(family, "time_grid", lambda steps, sway: grid(steps, sway)[:-3])
    speech = tts.speak(SENTENCES[0], steps=7, seed=1)
    assert word_errors(SENTENCES[:1], [speech.samples]) > 3 * BOUND
