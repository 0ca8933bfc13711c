import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

from f5serve import InputError, demo
from f5serve.audio.decode import decode, resample
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, NonFiniteError, SynthesisError, UnavailableError
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.runtime.pipeline import Pipeline
from f5serve.runtime.sampler import Sampler
from f5serve.streaming.chunker import plan_chunks
from tests.support.servers import wait_for

WAIT = 60
SAMPLE_RATE, HOP_LENGTH, FRAME_RATE = 24_000, 256, 93.75
QUICK = Options(steps=2, seed=1)
FORTY_WORDS = " ".join(["we walk on by the old mill and so home"] * 4) + "."


def clip(name="john"):
    path, transcript = demo.clip(name)
    return *decode(path), transcript


class Watcher(Observer):
    def __init__(self):
        self.batches, self.stages, self.hits = [], Counter(), []
        self._going = threading.Event()
        self._going.set()

    def stepped(self, frames, chunks):
        self.batches.append(chunks)
        self._going.wait(WAIT)

    def staged(self, stage, seconds):
        self.stages[stage] += 1

    def voice_looked_up(self, hit):
        self.hits.append(hit)

    @contextmanager
    def paused(self):
        """The engine takes at most one step meanwhile, so that what is submitted is in the queue together."""
        self._going.clear()
        try:
            yield
        finally:
            self._going.set()


@pytest.fixture
def watcher():
    return Watcher()


@pytest.fixture
def load(micro_model, watcher):
    loaded = []

    def load(vocode=None, **changes):
        loaded.append(Pipeline.load(replace(micro_model, device="cpu", **changes), vocode=vocode, observer=watcher))
        watcher.batches.clear()
        watcher.stages.clear()
        return loaded[-1]

    yield load
    for pipeline in loaded:
        pipeline.close()


@pytest.fixture
def pipeline(load):
    return load()


@pytest.fixture
def voice(pipeline):
    return pipeline.voice(Clip(*clip()))


def start(pipeline, voice, text="Thanks for calling.", **options):
    pieces = pipeline.speak(text, voice, replace(QUICK, **options), streaming=False)
    return ThreadPoolExecutor(1).submit(lambda: np.concatenate([piece.samples for piece in pieces]))


def speak(*arguments, **options):
    return start(*arguments, **options).result(WAIT)


def difference(samples, expected):
    return np.linalg.norm(samples - expected) / np.linalg.norm(expected)


@pytest.mark.slow
def test_a_short_request_sounds_the_same_beside_a_long_one(pipeline, voice, watcher):
    other = pipeline.voice(Clip(*clip("ljspeech")))
    alone = speak(pipeline, voice, steps=4), speak(pipeline, other, FORTY_WORDS, steps=8, speed=2)
    assert max(watcher.batches) == 1
    with watcher.paused():
        long, short = start(pipeline, other, FORTY_WORDS, steps=8, speed=2), start(pipeline, voice, steps=4)
    assert difference(short.result(WAIT), alone[0]) < 1e-3
    assert difference(long.result(WAIT), alone[1]) < 1e-3
    assert max(watcher.batches) == 2
    assert difference(speak(pipeline, voice, steps=4, seed=2), alone[0]) > 0.1


def test_a_short_request_returns_before_a_long_one_that_came_first(pipeline, voice, watcher):
    ended = SimpleQueue()
    with watcher.paused():
        long, short = start(pipeline, voice, FORTY_WORDS, steps=128), start(pipeline, voice, steps=2)
        for request in (long, short):
            request.add_done_callback(ended.put)
    assert ended.get(timeout=WAIT) is short
    assert len(short.result())


@pytest.mark.parametrize("steps", [8, 24])
def test_any_number_of_steps_goes_the_whole_way_from_noise(pipeline, voice, watcher, monkeypatch, steps):
    grids, begin = [], Sampler.start

    def record(*arguments):
        flow = begin(*arguments)
        grids.append(flow.task.times)
        return flow

    monkeypatch.setattr(Sampler, "start", record)
    speak(pipeline, voice, "Hi.", steps=steps)
    assert (grids[0][0], grids[0][-1], len(watcher.batches)) == (pytest.approx(0, abs=1e-6), 1, steps)


def test_a_transcript_without_a_full_stop_is_closed_before_the_new_text(pipeline, monkeypatch):
    tasks, prepare = [], Sampler.prepare
    monkeypatch.setattr(Sampler, "prepare", lambda self, task: tasks.append(task) or prepare(self, task))
    samples, rate, _ = clip()
    speak(pipeline, pipeline.voice(Clip(samples, rate, "Some call me nature, others call me mother nature")), "Hello")
    read = "".join(chr(32 + token) for token in tasks[0].conditions)  # the seeded vocabulary is ASCII in order
    assert read == "Some call me nature, others call me mother nature.  Hello"


def test_two_clips_with_one_transcript_each_get_their_own_voice(pipeline, watcher):
    samples, rate, transcript = clip()
    first, second, again = (
        pipeline.voice(Clip(each, rate, transcript)) for each in (samples, samples[::-1], samples.copy())
    )
    assert (watcher.hits, again is first) == ([False, False, True], True)
    one, other = (speak(pipeline, each, duration=1) for each in (first, second))
    assert difference(other, one) > 0.01


def test_a_cache_of_no_bytes_keeps_no_voice(load, watcher):
    pipeline = load(voice_cache_mb=0)
    assert pipeline.voice(Clip(*clip())) is not pipeline.voice(Clip(*clip()))
    assert watcher.hits == [False, False]


@pytest.mark.parametrize("rate", [8_000, 44_100])
def test_the_clips_rate_and_the_silence_round_it_leave_the_length_of_the_speech(pipeline, voice, rate):
    samples, own_rate, transcript = clip()
    changed = pipeline.voice(Clip(np.pad(resample(samples, own_rate, rate), 3 * rate), rate, transcript))
    text = "The length of this sentence follows the pace of the clip."
    assert len(speak(pipeline, changed, text)) == pytest.approx(len(speak(pipeline, voice, text)), rel=0.02)


def test_a_quiet_clip_reaches_the_model_at_full_level_and_its_speech_is_as_quiet(pipeline):
    tone = np.sin(np.arange(2 * SAMPLE_RATE, dtype=np.float32) * 0.1) + np.random.default_rng(0).normal(0, 0.1, 48_000)
    quiet, quieter = (pipeline.voice(Clip(tone * level, SAMPLE_RATE, "One long note.")) for level in (1 / 16, 1 / 64))
    np.testing.assert_allclose(quieter.mel, quiet.mel, atol=1e-4)
    assert difference(4 * speak(pipeline, quieter), speak(pipeline, quiet)) < 1e-3


def test_a_duration_is_shared_by_all_the_chunks(pipeline, voice, watcher):
    samples = speak(pipeline, voice, "\n\n".join([FORTY_WORDS] * 3), duration=30, steps=1)
    assert watcher.stages["vocoder"] == 3
    assert len(samples) / SAMPLE_RATE == pytest.approx(30, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("total", [99, 100, 3_000, 3_001, 4_096, 4_097])
def test_every_total_of_frames_gives_audio_or_the_limit_alone_and_under_load(pipeline, voice, watcher, total):
    samples, rate, _ = clip()
    brief = pipeline.voice(Clip(samples[: int(0.9 * rate)], rate, "Good morning"))
    frames = total - round(brief.pace.seconds * FRAME_RATE)
    options = {"steps": 1, "cfg_strength": 0, "duration": frames / FRAME_RATE}
    outcomes = []
    for neighbours in (0, 3):
        with watcher.paused():
            others = [start(pipeline, voice, cfg_strength=0) for _ in range(neighbours)]
            try:
                mine = pipeline.synthesize(brief, Chunk("No.", replace(QUICK, **options)))  # the chunker would stretch
            except InputError as error:
                outcomes.append(str(error))
        if total <= 4_096:
            outcomes.append(mine.result(WAIT))
        assert all(len(other.result(WAIT)) for other in others)
    if total > 4_096:
        assert outcomes[0] == outcomes[1]
        assert "4097 frames; the limit is 4096" in outcomes[0]
    else:
        assert len(outcomes[0]) == (frames - 1) * HOP_LENGTH
        assert difference(outcomes[1], outcomes[0]) < 1e-3


@pytest.mark.parametrize(
    ("text", "cause"), [(" ", "is empty"), ("word " * 1_000, "limit is 4,?096")], ids=["no", "long"]
)
def test_a_bad_chunk_is_refused_and_holds_no_place(pipeline, voice, text, cause):
    with pytest.raises(InputError, match=cause):
        pipeline.synthesize(voice, Chunk(text, QUICK))
    assert pipeline.pending == 0


def test_a_foreign_text_is_refused_whole_and_one_foreign_line_does_not_end_a_stream(pipeline, voice):
    with pytest.raises(InputError, match="lacks ν α ι"):
        pipeline.speak("Hi.\n\nναι ναι", voice, QUICK, streaming=True)
    assert len(list(pipeline.speak("The sign said this.\n\nναι ναι", voice, QUICK, streaming=True))) == 2


def test_a_full_queue_refuses_the_next_request_and_finishes_those_it_holds(load, watcher):
    pipeline = load(max_queue=2)
    voice = pipeline.voice(Clip(*clip()))
    with watcher.paused():
        held = [start(pipeline, voice, priority="bulk"), start(pipeline, voice)]
        with pytest.raises(BusyError, match="limit of 2"):
            start(pipeline, voice)
    np.testing.assert_allclose(held[0].result(WAIT), held[1].result(WAIT), atol=1e-4)
    assert len(speak(pipeline, voice)) == len(held[0].result())


def test_a_drain_refuses_new_requests_and_lets_a_stream_run_to_its_end(pipeline, voice):
    stream = pipeline.speak("\n\n".join(["One more line."] * 6), voice, QUICK, streaming=True)
    pipeline.drain()
    with pytest.raises(UnavailableError, match="stopping"):
        start(pipeline, voice)
    assert len(list(stream)) == 6


def test_a_cancelled_request_takes_at_most_one_more_step(pipeline, voice, watcher):
    with watcher.paused():
        pipeline.speak("\n\n".join(["One more line."] * 50), voice, Options(steps=64), streaming=False).close()
        wait_for(lambda: pipeline.pending == 0, "the cancellation")
    speak(pipeline, voice, steps=2)
    assert len(watcher.batches) <= 1 + 2


def test_closing_fails_what_is_pending(pipeline, voice):
    pending = start(pipeline, voice, FORTY_WORDS, steps=128)
    pipeline.close()
    with pytest.raises(UnavailableError, match="closed"):
        pending.result(WAIT)


@pytest.mark.parametrize("busy", ["chunker", "collector"])
def test_closing_waits_for_threads_that_are_at_work(pipeline, voice, monkeypatch, busy):
    started, ended = threading.Event(), threading.Event()

    def linger(value):
        if threading.current_thread().name == f"f5serve-{busy}" and not started.is_set():
            started.set()
            time.sleep(0.3)
            ended.set()
        return value

    def finish(sampler, flow, real=Sampler.finish):
        collect = real(sampler, flow)
        return lambda: linger(collect())

    monkeypatch.setattr(Sampler, "finish", finish)
    monkeypatch.setattr("f5serve.runtime.pipeline.plan_chunks", lambda *a, **k: map(linger, plan_chunks(*a, **k)))
    with closing(pipeline.speak("One.\n\nTwo.", voice, QUICK, streaming=False)):
        assert started.wait(WAIT)
        pipeline.close()
        assert ended.is_set()


@pytest.mark.parametrize("fault", [NonFiniteError, SynthesisError])
def test_a_fault_in_the_vocoder_fails_only_its_own_request(load, watcher, fault):
    def vocode(mel):
        if mel.shape[1] == 375 and fault is SynthesisError:
            raise fault("lost")
        return np.full(mel.shape[1], np.nan if mel.shape[1] == 375 else 0.5, np.float32)

    pipeline = load(vocode)
    voice = pipeline.voice(Clip(*clip()))
    with watcher.paused():
        bad, good = (pipeline.synthesize(voice, Chunk("Hi.", replace(QUICK, duration=each))) for each in (4, 2))
    assert type(bad.exception(WAIT)) is fault
    np.testing.assert_allclose(good.result(WAIT), np.full(188, 0.5 * voice.gain))


def test_every_stage_is_timed(pipeline, voice, watcher):
    speak(pipeline, voice)
    assert watcher.stages == dict.fromkeys(["voice", "text", "queue", "sampler", "vocoder"], 1)


def test_the_fingerprint_follows_the_vocoder(load):
    own, other = (load(vocoder=vocoder).describe() for vocoder in (None, str(demo.CHECKPOINT_DIR / "vocos")))
    assert own["fingerprint"] != other["fingerprint"]
    assert own["fingerprint"] == load().describe()["fingerprint"]


def test_a_model_that_knows_no_english_loads_speaks_and_refuses_an_english_transcript(load, micro_model, tmp_path):
    greek = {letter: 0x391 + number for number, letter in enumerate([*range(65, 91), *range(97, 123)])}
    (tmp_path / "vocab.txt").write_text(Path(micro_model.model, "vocab.txt").read_text().translate(greek), "utf-8")
    pipeline = load(vocab=str(tmp_path / "vocab.txt"))
    samples, rate, english = clip()
    voice = pipeline.voice(Clip(samples, rate, "Καλημερα σας, τι κανετε σημερα"))
    assert len(speak(pipeline, voice, "ναι", duration=1.024)) == 95 * 256
    with pytest.raises(InputError, match="In the reference transcript, most of the text is outside"):
        pipeline.voice(Clip(samples, rate, english))


@pytest.fixture
def bilingual(load, tmp_path, monkeypatch):
    """Speak with a model that has small letters, kana, two kanji and their pinyin. Returns what each chunk read."""
    tokens = [*" .。abcdefghijklmnopqrstuvwxyzはです学校", "yi1", "xue2", "xiao4"]
    tokens += [f"<{index}>" for index in range(len(tokens), 2545)]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    pipeline, read = load(vocab=str(tmp_path / "vocab.txt")), []

    prepare = Sampler.prepare

    def note(sampler, task):
        read.append("".join(tokens[index] for index in task.conditions))
        return prepare(sampler, task)

    def speak(transcript, text, language=None):
        voice = pipeline.voice(Clip(*clip()[:2], transcript * 4))
        start(pipeline, voice, text, language=language).result(WAIT)
        return read

    monkeypatch.setattr(Sampler, "prepare", note)
    return speak


@pytest.mark.parametrize(
    ("transcript", "text", "language", "endings"),
    [
        ("LOUD WORDS ", "Ｈｉ.", None, ["loud words.  hi."]),
        ("学校です。", "学校。", "ja-JP", ["学校です。学校。"]),
        ("学校です。", "学校。", None, ["学校です。 xue2 xiao4。"]),
        ("学校学校。", "です。", None, [" xue2 xiao4。です。"]),
        ("some words ", "学校\n\n学校です。", None, ["words.  学校", "words.  学校です。"]),
    ],
)
def test_the_tokens_of_the_transcript_and_the_text(bilingual, transcript, text, language, endings):
    read = bilingual(transcript, text, language)
    assert [chunk[-len(ending) :] for chunk, ending in zip(read, endings, strict=True)] == endings


def test_unknown_kanji_are_refused_in_the_text_and_in_the_transcript(bilingual):
    with pytest.raises(InputError, match=r"^the text is Japanese.*kanji 今 日"):
        bilingual("学校です。", "学校です。\n\n今日")
    with pytest.raises(InputError, match=r"In the reference transcript.*kanji 今 日"):
        bilingual("今日は学校。", "hello", "ja")


def test_a_japanese_phrase_or_voice_does_not_stop_an_english_text(bilingual):
    assert len(bilingual("今日は学校。", "the sign at the gate of the old school said this\n\n今日です。")) == 2
