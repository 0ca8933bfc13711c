"""A chunk's way through a model that writes speech tokens, whole and in hops."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import LanguageModelError, UnavailableError
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.families.cosyvoice import family
from f5serve.runtime.load import Load
from f5serve.runtime.pipeline import Pipeline
from tests.support.servers import PATIENCE, wait_for

pytestmark = pytest.mark.slow

SAMPLES, RATE = decode(demo.clip()[0])
CLIP = Clip(SAMPLES[: int(1.8 * RATE)], RATE, "Good morning, everyone.")
TEXT = "The last boat leaves the harbour at sunset, so we should be there early."
STEPS = 2


class Counts(Observer):
    def __init__(self):
        self.frames = self.tokens = 0

    def stepped(self, frames, chunks):
        self.frames += frames

    def decoded(self):
        self.tokens += 1


@pytest.fixture
def load(small_cosyvoice):
    def load(**settings):
        """Its vocoder gives each frame's first channel for a hop, so the audio shows the mel."""
        counts = Counts()
        pipeline = Pipeline.load(
            replace(small_cosyvoice, device="cpu", **settings),
            vocode=lambda mel, start=0: np.repeat(mel[0, start:], 480),
            observer=counts,
        )
        counts.frames = 0
        return closing(pipeline), counts

    return load


def start(pipeline, on_part=None, text=TEXT, seed=1):
    chunk = Chunk(text, Options(steps=STEPS, seed=seed), stream=f"{seed} {text}", on_part=on_part)
    return pipeline.synthesize(pipeline.voice(CLIP), chunk)


def streamed(pipeline, **request):
    return start(pipeline, lambda part: None, **request).result(PATIENCE)


def close_to(found, expected):
    return found.shape == expected.shape and np.abs(found - expected).max() < 1e-4


def test_each_frame_is_solved_once_and_a_smaller_cache_costs_only_time(load):
    solved, audio = {}, {}
    for megabytes in (None, 3, 0):
        opened, counts = load(block_cache_mb=megabytes)
        with opened as pipeline:
            audio[megabytes], solved[megabytes] = streamed(pipeline), counts.frames // (2 * STEPS)
            if megabytes is None:
                prompt = len(pipeline.voice(CLIP).mel)
                assert close_to(streamed(pipeline), audio[None])
                again, whole = counts.frames // (2 * STEPS) - solved[None], start(pipeline).result(PATIENCE)
    assert prompt + len(audio[None]) // 480 == solved[None] < solved[3] < solved[0]
    assert again == solved[None] - 50  # the voice's own block
    assert close_to(audio[3], audio[None]) and close_to(audio[0], audio[None])
    assert whole.shape == audio[None].shape and not close_to(whole, audio[None])


@pytest.mark.parametrize("megabytes", [None, 0])
def test_each_hop_is_counted_in_full_only_where_nothing_is_cached(load, megabytes, monkeypatch):
    hops = []
    monkeypatch.setattr(Load, "hop_begun", lambda _, owed, hop, last: hops.append((hop, last)))
    with load(block_cache_mb=megabytes)[0] as pipeline:
        seconds = len(streamed(pipeline)) / 24_000
    if megabytes is None:
        assert not hops
    else:
        assert sum(hop.seconds for hop, _ in hops) == pytest.approx(seconds)
        assert [last for _, last in sorted(hops)] == [False] * (len(hops) - 1) + [True]


@pytest.mark.parametrize("first", [False, True])
def test_all_the_tokens_of_a_whole_chunk_are_urgent_if_it_begins_a_live_stream(load, first, monkeypatch):
    asked = []

    def token_steps(step, *, urgent):
        if not step:
            asked.append(urgent)
        return 1

    with load()[0] as pipeline:
        monkeypatch.setattr("f5serve.runtime.worker.token_steps", token_steps)
        chunk = Chunk(TEXT, Options(steps=STEPS, seed=1), first=first)
        tokens = len(pipeline.synthesize(pipeline.voice(CLIP), chunk).result(PATIENCE)) // 960
    assert sum(asked) >= tokens if first else not any(asked)


def test_later_hops_are_due_sooner_by_what_the_encoder_holds_back(load, monkeypatch):
    def deadlines(held_back):
        found.clear()
        chunk = Chunk(TEXT, Options(steps=STEPS, seed=1), first=True, on_part=lambda part: None, held_back=held_back)
        pipeline.synthesize(pipeline.voice(CLIP), chunk).result(PATIENCE)
        return np.subtract(found[1:], found[0])

    found, solve = [], Pipeline._solve
    monkeypatch.setattr(
        Pipeline, "_solve", lambda self, way, task, **hop: found.append(way.due) or solve(self, way, task, **hop)
    )
    with load()[0] as pipeline:
        assert deadlines(0.0)[0] - deadlines(0.1)[0] == pytest.approx(0.1)


def test_streams_and_whole_chunks_sound_together_as_they_do_alone_and_leave_no_block_behind(load):
    cases = [(TEXT[: 30 + 9 * seed], seed, (lambda part: None) if seed % 3 else None) for seed in range(5)]
    with load(block_cache_mb=10)[0] as pipeline:
        alone = [start(pipeline, on_part, text, seed).result(PATIENCE) for text, seed, on_part in cases]
        together = [start(pipeline, on_part, text, seed) for text, seed, on_part in cases]
        assert all(close_to(future.result(PATIENCE), own) for future, own in zip(together, alone, strict=True))
        wait_until_only_the_voice_is_cached(pipeline)


def wait_until_only_the_voice_is_cached(pipeline):
    worker = pipeline._worker
    wait_for(lambda: not (pipeline.pending or worker.generator.busy), "no work", 10)
    wait_for(lambda: worker._blocks.free_slots == worker.sampler.engine.cache_slots - 2 * STEPS, "the blocks", 10)


def test_cancelling_in_mid_sentence_stops_the_tokens_and_frees_the_blocks(load):
    opened, counts = load()
    with opened as pipeline:
        parts, written, known = [], [], threading.Event()

        def hang_up(part):
            parts.append(part)
            if len(parts) == 2 and known.wait(PATIENCE):
                audio.cancel()
                written.append(counts.tokens)

        audio = start(pipeline, hang_up, text=TEXT * 14)
        known.set()
        with pytest.raises(CancelledError):
            audio.result(PATIENCE)
        wait_until_only_the_voice_is_cached(pipeline)
        assert len(parts) == 2 and counts.tokens <= written[0] + 2 < 4 * 14 * len(TEXT.split())


def test_closing_fails_a_chunk_whose_tokens_are_being_written(load):
    with load()[0] as pipeline:
        audio = start(pipeline, text=TEXT * 14)
    assert isinstance(audio.exception(PATIENCE), UnavailableError)


@pytest.mark.parametrize("on_part", [None, lambda part: None], ids=["whole", "streamed"])
def test_a_model_that_never_stops_gives_a_clear_error_and_serves_the_next_request(load, on_part, monkeypatch):
    with load()[0] as pipeline:
        with monkeypatch.context() as patch:
            patch.setattr(family, "length_bounds", lambda *_: (59, 60))  # and a stop at 59 is as bad
            with pytest.raises(
                LanguageModelError, match=r"The language model (did not stop within 60|stopped after 59)"
            ):
                start(pipeline, on_part).result(PATIENCE)
        assert len(start(pipeline, on_part, "Hello there.").result(PATIENCE))
