"""A second family is served on every route with no code but its own file and a line in the registry."""

import json
import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from f5serve import InputError, Synthesizer
from f5serve.audio.decode import decode, resample
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families import registry
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.model_info import F5_TTS
from tests.families.hum import DEFAULTS, PITCH, RATE, Hum
from tests.families.shared import CLIP, ROUTE, Served, floats, speak
from tests.gateway.helpers import upload, wav

WAIT = 120
TEXT = "The ferry left at seven.\n\nNobody on the deck had much to say, and the gulls followed us for a mile."
HERE = Path(__file__).parent
ENV = {"PYTHONPATH": os.pathsep.join([str(HERE / "with_hum"), str(HERE.parents[1]), os.environ.get("PYTHONPATH", "")])}


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "FAMILIES", ["tests.families.hum:Hum", *registry.FAMILIES])
        yield


@pytest.fixture(scope="module")
def tts():
    return Synthesizer.load("hum", device="cpu")


def assert_hums(samples, rate):
    """Audio that is labelled with another rate than it has is out of tune."""
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(PITCH, abs=3)


def assert_same(samples, expected):
    np.testing.assert_allclose(samples, expected, atol=2e-4)


@pytest.mark.slow
def test_it_speaks_in_this_process_at_its_own_rate_and_with_its_own_defaults(tts):
    speech = tts.speak(TEXT, seed=1)
    assert (speech.sample_rate, tts.sample_rate) == (RATE, RATE)
    assert_hums(speech.samples, RATE)
    assert_same(tts.speak(TEXT, seed=1, **DEFAULTS.given()).samples, speech.samples)
    for name, f5s in F5_TTS.defaults.given().items():
        other = tts.speak(TEXT, seed=1, **{name: f5s}).samples
        assert len(other) != len(speech.samples) or np.abs(other - speech.samples).max() > 1e-3, name


def test_a_duration_is_met_and_bounded_by_the_models_own_frames(tts):
    assert len(tts.speak(TEXT, duration=6).samples) / RATE == pytest.approx(6, abs=0.011)
    with pytest.raises(InputError, match="the limit is 2,000"):
        tts.speak("No.", duration=38)


def test_a_chunk_that_waits_for_its_task_holds_its_place_delays_no_other_and_can_fail_or_be_cancelled(monkeypatch):
    with closing(Pipeline.load(Settings("hum", device="cpu"))) as pipeline:
        voice, tasks = pipeline.voice(CLIP), [Future(), Future()]
        with monkeypatch.context() as patch:
            patch.setattr(Hum, "flow_task", lambda self, voice, chunk: tasks[int(chunk.stream)])
            dropped, failed = (pipeline.synthesize(voice, Chunk("Hi.", Options(), stream=name)) for name in "01")
        assert pipeline.pending == 2
        assert len(pipeline.synthesize(voice, Chunk("Hi.", Options(), stream="other")).result(WAIT))
        tasks[1].set_exception(InputError("it never stopped"))
        assert dropped.cancel() and tasks[0].cancelled()
        assert str(failed.exception(WAIT)) == "it never stopped"


class TestServed(Served):
    env = ENV

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return "hum"

    def test_a_client_learns_its_rate_and_defaults(self, info):
        assert (info.sample_rate, info.defaults) == (RATE, DEFAULTS)

    @pytest.mark.parametrize(("format", "rate"), [("wav", None), ("wav", 24_000), ("mp3", None), ("opus", None)])
    def test_the_gateways_formats_keep_the_pitch(self, gateway, format, rate):
        assert_hums(*decode(speak(gateway, TEXT, response_format=format, sample_rate=rate).content))

    def test_a_stored_voice_keeps_what_lies_above_f5s_band(self, gateway, tts):
        speech = resample(CLIP.samples, CLIP.rate, 48_000)
        bright = speech * (1 + np.sin(np.arange(len(speech)) * (2 * np.pi * 14_000 / 48_000))).astype(np.float32) / 2
        upload(gateway, "bright", wav(bright, 48_000), model=ROUTE).raise_for_status()
        full, dull = (
            next(tts.stream("Hello.", tts.voice(clip, CLIP.transcript), seed=1))
            for clip in ((bright, 48_000), (resample(bright, 48_000, 24_000), 24_000))
        )
        assert_same(floats(speak(gateway, "Hello.", voice="bright", steps=None).content), full)
        assert np.abs(dull[: RATE // 2] - full[: RATE // 2]).max() > 2e-3


@pytest.mark.slow
def test_serving_it_never_imports_f5():
    program = (
        "import json, sys, f5serve, f5serve.launcher.repository, f5serve.cli.serve, f5serve.cli.say;"
        "f5serve.Synthesizer.load('hum', device='cpu').speak('Hi.');"
        "print(json.dumps([name for name in sys.modules if name.startswith('f5serve.families.')]))"
    )
    result = subprocess.run([sys.executable, "-c", program], env=os.environ | ENV, capture_output=True, check=True)
    assert sorted(json.loads(result.stdout)) == ["f5serve.families.base", "f5serve.families.registry"]
