"""Missing transcripts and long clips, with Whisper and without."""

import os
import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
import soundfile

from f5serve.audio.decode import decode, resample
from f5serve.core.errors import InputError
from f5serve.gateway.voices.cut import cut_transcript, find_pause
from tests.gateway.helpers import JOHN, LINDA, VOICES, WORDS, connect, has_ended, refusal, sdk, upload, wav
from tests.support.gateway import fake_torch, running_gateway
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton, tone

pytestmark = pytest.mark.slow

JOHNS, LINDAS = (soundfile.read(clip, dtype="float32")[0] for clip in (JOHN, LINDA))


def long_clip(times, rate=24_000):
    """The bundled sentence `times` over, with its longest pause after the second."""
    parts = [(JOHNS, LINDAS)[index % 2] for index in range(times)]
    samples = np.concatenate([*parts[:2], np.zeros(19_200), *parts[2:]])
    return wav(resample(samples, 24_000, rate), rate), " ".join([WORDS] * times)


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.fixture(scope="module")
def hearing(tmp_path_factory):
    voices = tmp_path_factory.mktemp("voices")
    with (
        closing(ToneTriton()) as triton,
        running_gateway(triton.address, voices, asr_model="openai/whisper-tiny") as url,
        connect(url) as http,
    ):
        http.timeout = 600
        yield http


@pytest.fixture
def without_the_extra(tmp_path, monkeypatch):
    fake_torch(monkeypatch, tmp_path)


def test_whisper_writes_a_missing_transcript_for_correction(hearing):
    voice = upload(hearing, transcript="").json()
    assert words(voice["transcript"]) == words(WORDS)
    assert "correct" in voice["notes"][0]
    assert hearing.put(f"{VOICES}/mine", data={"transcript": WORDS}).json()["transcript"] == WORDS


def test_the_sdk_gets_a_draft_transcript(hearing):
    draft = sdk(hearing).audio.transcriptions.create(model="whisper-1", file=LINDA, language="en-GB")
    assert words(draft.text) == words(WORDS)
    unknown = hearing.post("/v1/audio/transcriptions", files={"file": JOHN.read_bytes()}, data={"language": "xx"})
    assert "does not know the language" in refusal(unknown, 400)


@pytest.mark.parametrize("rate", [24_000, 44_100])
def test_a_long_clip_is_cut_at_a_pause_together_with_its_transcript(hearing, rate):
    voice = upload(hearing, f"long {rate}", *long_clip(5, rate), language="en").json()
    assert decode(hearing.get(f"{VOICES}/{voice['id']}/audio").content)[1] == rate
    assert voice["transcript"] == f"{WORDS} {WORDS}"
    assert voice["seconds"] == pytest.approx((len(JOHNS) + len(LINDAS)) / 24_000 + 0.4, abs=0.3)
    assert "cut at a pause" in voice["notes"][0]


def test_without_the_extra_errors_say_what_is_missing_and_nothing_is_cut_alone(start, triton, without_the_extra):
    http = start(triton.address)
    assert "'asr' extra" in refusal(upload(http, transcript=""), 400)
    assert re.search("limit is 30 s.*'asr' extra", refusal(upload(http, "longer", *long_clip(8)), 400))
    clip, transcript = long_clip(5)
    whole = upload(http, "long", clip, transcript).json()
    assert whole["transcript"] == transcript
    assert whole["seconds"] > 23
    # A new clip must not take over the words of the old one.
    assert "'asr' extra" in refusal(http.put(f"{VOICES}/long", files={"audio_sample": LINDA.read_bytes()}), 400)


def test_a_whisper_that_is_installed_but_fails_is_reported_with_its_cause(start, triton, tmp_path, monkeypatch, caplog):
    def failure(torch, status):
        fake_torch(monkeypatch, tmp_path, torch)
        return refusal(upload(http, transcript=""), status)

    http = start(triton.address)
    for torch, cause in [
        ("raise ImportError('libtorch.so: undefined symbol')", "libtorch.so: undefined symbol"),
        ("raise RuntimeError('Check your setup') from OSError('No space left')", "Check your setup (No space left)"),
        ("raise MemoryError", "MemoryError"),
    ]:
        message = failure(torch, 400)
        assert f"could not be loaded: {cause}" in message
        assert "extra" not in message
        assert cause in caplog.text
    assert "ran out of memory" in failure("import os; os.kill(os.getpid(), 9)", 500)
    assert "exited with status 3" in failure("raise SystemExit(3)", 500)
    monkeypatch.setattr("f5serve.asr.child.TIME_LIMIT", 0.1)
    assert "passed its limit of 0.1 s" in failure("import signal; signal.pause()", 500)


def test_a_whisper_that_is_still_loading_ends_with_its_parent(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import time; print('Loading', flush=True); time.sleep(1_000)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    command = [sys.executable, "-m", "f5serve", "voices", "add", "mine", JOHN, "--voices-dir", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as parent:
        assert parent.stderr.readline() == b"Loading\n"
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert children
    wait_for(lambda: all(map(has_ended, children)), "the worker to end")


def test_a_dead_whisper_is_started_again_and_none_outlives_the_gateway(start, triton, without_the_extra, cleanup):
    def workers():
        children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
        return [child for child in children if "mortal" in child.cmdline()]

    http = start(triton.address, asr_model="mortal")
    upload(http, transcript="")
    [worker] = workers()
    worker.kill()
    wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1, "its death")
    assert "'asr' extra" in refusal(upload(http, transcript=""), 400)
    cleanup.close()
    assert not workers()


@pytest.mark.parametrize(
    ("transcript", "before", "after", "kept"),
    [
        ("One fish, two fish. Red fish, blue fish.", "one fish too fish", "Read fish", "One fish, two fish."),
        ("It cost twelve dollars, so we left early.", "It cost $12 dollars.", "So we left", "It cost twelve dollars,"),
        ("今天天气很好，我们去公园散步吧。", "今天天气很好", "我们去公园", "今天天气很好，"),
        ("Go on. Go on. Go on. Go on.", "Go on, go on, go on.", "Go on.", "Go on. Go on. Go on."),
    ],
)
def test_the_users_own_words_are_kept_up_to_the_cut(transcript, before, after, kept):
    assert cut_transcript(transcript, before, after) == kept


def test_the_cut_is_found_in_any_transcript_though_a_word_is_misheard():
    random = np.random.default_rng(0)
    for _ in range(30):
        said = ["".join(random.choice(list("aeioubdklmnrst"), random.integers(3, 9))) for _ in range(50)]
        cut = random.integers(12, 30)
        heard = said.copy()
        heard[random.integers(cut - 1)] = "mumble"
        kept = cut_transcript(" ".join(said), " ".join(heard[:cut]), " ".join(heard[cut : cut + 10]))
        assert kept.split() == said[:cut]


def test_no_cut_is_made_without_a_pause_or_with_another_clips_transcript():
    with pytest.raises(InputError, match="no pause"):
        find_pause(tone(20), 24_000)
    with pytest.raises(InputError, match="does not match"):
        cut_transcript("Four score and seven years ago our fathers brought forth", WORDS, WORDS)
