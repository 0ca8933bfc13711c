import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from f5serve import InputError, Synthesizer, demo
from f5serve.audio.decode import decode
from f5serve.runtime.pipeline import Pipeline
from f5serve.runtime.sampler import Sampler
from f5serve.streaming.stream import STREAM_AHEAD
from tests.support.servers import wait_for

CLIP, TRANSCRIPT = demo.clip()
FIFTY_LINES = "\n\n".join(["One more line."] * 50)


@pytest.fixture(scope="module")
def tts(micro_model):
    return Synthesizer.load(micro_model.model, device="cpu")


@pytest.fixture
def submitted(monkeypatch):
    """The future of each chunk that reaches the pipeline."""
    futures, submit = [], Pipeline.synthesize
    monkeypatch.setattr(
        Pipeline, "synthesize", lambda *given, **named: futures.append(submit(*given, **named)) or futures[-1]
    )
    return futures


def test_speech_states_the_seed_that_makes_it_again(tts, tmp_path):
    speech = tts.speak("Hello.", steps=2)
    assert (speech.samples.dtype, speech.samples.ndim, speech.sample_rate) == (np.float32, 1, 24_000)
    np.testing.assert_array_equal(tts.speak("Hello.", steps=2, seed=speech.seed).samples, speech.samples)
    assert not np.allclose(tts.speak("Hello.", steps=2).samples, speech.samples)
    speech.save(tmp_path / "hello.wav")
    np.testing.assert_allclose(decode(tmp_path / "hello.wav")[0], speech.samples.clip(-1, 1), atol=1e-4)


@pytest.mark.parametrize(
    "audio", [CLIP, str(CLIP), CLIP.read_bytes(), decode(CLIP)], ids=["path", "str", "bytes", "samples"]
)
def test_every_form_of_the_bundled_clip_gives_the_default_voice(tts, audio):
    given = tts.speak("Hi.", tts.voice(audio, TRANSCRIPT), steps=1, seed=1)
    np.testing.assert_array_equal(given.samples, tts.speak("Hi.", steps=1, seed=1).samples)


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (decode(CLIP)[0], r"or \(samples, rate\), not ndarray"),
        (decode(CLIP)[::-1], "The samples must be"),
        ((decode(CLIP)[0], "fast"), "sample_rate must be a whole number"),
        ((decode(CLIP)[0], None), "sample_rate must be a whole number"),
        ("missing.wav", "No such file"),
    ],
)
def test_a_bad_clip_is_an_input_error(tts, audio, cause):
    with pytest.raises(InputError, match=cause):
        tts.voice(audio, TRANSCRIPT)


@pytest.mark.parametrize("method", ["speak", "stream"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": " "}, "text is empty"),
        ({"text": b"Hi."}, "must be a string"),
        ({"text": "a " * 100_001}, "the limit is"),
        ({"voice": "me.wav"}, "voice must come from"),
        ({"steps": 0}, "steps must be a whole number from 1 to 128"),
        ({"nfe_step": 8}, "one of steps, cfg_strength.* not 'nfe_step'"),
    ],
)
def test_a_bad_request_is_refused_by_the_call_itself(tts, method, arguments, cause):
    with pytest.raises(InputError, match=cause):
        getattr(tts, method)(**{"text": "Hi.", **arguments})


def test_load_sets_how_numbers_and_listed_words_are_read(micro_model, tts, tmp_path):
    (tmp_path / "words.txt").write_text("SQL = sequel\n")
    reader = Synthesizer.load(micro_model.model, device="cpu", language="en", lexicon=tmp_path / "words.txt")
    spelt = tts.speak("Learn sequel in twelve days.", steps=1, seed=1).samples
    np.testing.assert_array_equal(reader.speak("Learn SQL in 12 days.", steps=1, seed=1).samples, spelt)


def test_a_call_may_bring_its_own_lexicon_and_is_warned_of_dropped_letters(tts, caplog):
    expected, own = tts.speak("Win says α.", steps=1, seed=1).samples, {"Nguyen": "Win"}
    assert caplog.messages == ["The model's vocabulary lacks these letters, so they are not spoken: α"]
    np.testing.assert_array_equal(tts.speak("Nguyen says α.", steps=1, seed=1, lexicon=own).samples, expected)
    np.testing.assert_array_equal(next(tts.stream("Nguyen says α.", steps=1, seed=1, lexicon=own)), expected)


@pytest.mark.slow
def test_a_stock_model_reads_numbers_unless_told_not_to():
    demo_voice = Synthesizer.load("demo", device="cpu")
    written, spelt, kept = (
        len(demo_voice.speak(text, steps=1, cfg_strength=0, language=language).samples)
        for text, language in [
            ("It was 1887.", None),
            ("It was eighteen eighty-seven.", None),
            ("It was 1887.", "none"),
        ]
    )
    assert written == spelt > kept


def test_threads_share_steps_and_each_gets_the_audio_it_gets_alone(tts, submitted, monkeypatch):
    requests = [{"text": "Hello " * count, "seed": count, "steps": 3 + count} for count in (1, 2, 3)]
    alone = [tts.speak(**request).samples for request in requests]
    batches, step = [], Sampler.step

    def step_once_all_have_come(sampler, flows):
        wait_for(lambda: len(submitted) == 6, "the requests")
        batches.append(len(flows))
        step(sampler, flows)

    monkeypatch.setattr(Sampler, "step", step_once_all_have_come)
    with ThreadPoolExecutor(3) as pool:
        for speech, expected in zip(pool.map(lambda request: tts.speak(**request), requests), alone, strict=True):
            assert np.linalg.norm(speech.samples - expected) < 1e-3 * np.linalg.norm(expected)
    assert max(batches) == 3


def test_speech_has_its_written_words_timed_from_its_start(tts):
    speech = tts.speak("It costs $12. [pause:3s] Thank you.", steps=2, seed=1)
    assert [word.text for word in speech.words] == ["It", "costs", "$12.", "Thank", "you."]
    silent = np.flatnonzero(speech.samples == 0) / speech.sample_rate
    assert speech.words[2].end <= np.median(silent) - 1.45 < np.median(silent) + 1.45 <= speech.words[3].start
    assert speech.words[-1].end <= len(speech.samples) / speech.sample_rate


def test_a_bulk_stream_joins_to_the_whole_clip(tts):
    request = {"text": "The first.\n\nThe second.\n\nThe third.", "steps": 1, "seed": 1, "priority": "bulk"}
    pieces = list(tts.stream(**request))
    assert [piece.dtype for piece in pieces] == [np.float32] * 3
    np.testing.assert_allclose(np.concatenate(pieces), tts.speak(**request).samples, atol=1e-4)


def test_a_stream_works_only_a_few_chunks_ahead_of_its_reader(tts, submitted):
    stream = tts.stream("\n\n".join(["One more line."] * 12), steps=1)
    for read in range(1, 4):
        assert len(next(stream)) >= 0.8 * 24_000
        tts.speak("Time passes.", steps=4)
        assert len(submitted) - read <= read + STREAM_AHEAD
    assert len(list(stream)) == 9


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_leaving_a_stream_cancels_its_work_even_before_the_first_piece(tts, submitted, leave):
    stream = tts.stream(FIFTY_LINES, steps=128)
    if leave == "close":
        stream.close()
    del stream
    wait_for(submitted[0].done, "the cancellation")
    assert [future.cancelled() for future in submitted] == [True]


def test_the_threads_last_as_long_as_the_model_or_one_of_its_streams(micro_model):
    before = set(threading.enumerate())
    stream = Synthesizer.load(micro_model.model, device="cpu").stream("One.\n\nTwo.", steps=1)
    threads = {thread for thread in set(threading.enumerate()) - before if thread.name != "f5serve-loop"}
    gc.collect()
    assert len(list(stream)) == 2
    for thread in threads:
        thread.join(30)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.slow
def test_a_thread_may_speak_after_the_main_one_has_ended_and_an_open_stream_does_not_hold_the_exit(micro_model):
    program = f"""
import threading
from f5serve import Synthesizer
tts = Synthesizer.load({micro_model.model!r}, device="cpu")
unread = tts.stream({FIFTY_LINES!r}, steps=2)
def late():
    threading.main_thread().join()
    print(len(tts.speak("Hi.", steps=1, duration=1.024).samples))
threading.Thread(target=late).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=180)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{95 * 256}\n", "")
