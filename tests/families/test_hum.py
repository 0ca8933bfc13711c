"""A second family is served on every route with no code but its own file and a line in the registry."""

import io
import json
import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

import httpx2
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import InputError, Synthesizer, demo
from f5serve.audio.decode import decode, resample
from f5serve.cli.main import app
from f5serve.client import http
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families import registry
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.model_info import F5_TTS
from tests.families.hum import DEFAULTS, PITCH, RATE, Hum
from tests.support.servers import start_server

WAIT = 120
TEXT = "The ferry left at seven.\n\nNobody on the deck had much to say, and the gulls followed us for a mile."
AUDIO, TRANSCRIPT = demo.clip()
CLIP = Clip(*decode(AUDIO), TRANSCRIPT)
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


@pytest.fixture(scope="module")
def server():
    with start_server("hum", "--device=cpu", gateway=True, env=ENV) as server:
        yield server


@pytest.fixture
def gateway(server):
    with httpx2.Client(base_url=server.gateway, timeout=WAIT, trust_env=False) as client:
        yield client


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


@pytest.mark.slow
def test_triton_states_the_rate_and_gives_the_same_speech_on_each_route(server, tts):
    whole, pieces = tts.speak(TEXT, seed=1).samples, list(tts.stream(TEXT, seed=1))
    with closing(GrpcClient(server.grpc)) as client:
        replies = [
            client.speak(TEXT, CLIP, Options(seed=1)).result(WAIT),
            http.speak(server.http, TEXT, CLIP, Options(seed=1)),
        ]
        streamed = list(client.stream(TEXT, CLIP, Options(seed=1)))
    assert len(streamed) > 1
    for reply, expected in zip([*replies, *streamed], [whole, whole, *pieces], strict=True):
        assert reply.sample_rate == RATE
        assert_same(reply.samples, expected)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False])
def test_the_gateway_speaks_at_the_models_rate_with_its_defaults(gateway, tts, stream):
    reply = gateway.post(
        "/v1/audio/speech", json={"input": TEXT, "response_format": "pcm", "seed": 1, "stream": stream}
    )
    expected = np.concatenate(list(tts.stream(TEXT, seed=1))) if stream else tts.speak(TEXT, seed=1).samples
    assert reply.headers["X-Sample-Rate"] == str(RATE)
    assert_same(np.frombuffer(reply.content, "<i2") / 32_767, expected)
    [model] = gateway.get("/v1/models").json()["data"]
    assert (model["sample_rate"], model["defaults"]) == (RATE, DEFAULTS.given())


@pytest.mark.slow
@pytest.mark.parametrize(("format", "rate"), [("wav", None), ("wav", 24_000), ("mp3", None), ("opus", None)])
def test_the_gateways_formats_keep_the_pitch(gateway, format, rate):
    reply = gateway.post("/v1/audio/speech", json={"input": TEXT, "response_format": format, "sample_rate": rate})
    assert_hums(*decode(reply.content))


@pytest.mark.slow
def test_a_stored_voice_keeps_what_lies_above_f5s_band(gateway, tts):
    speech = resample(CLIP.samples, CLIP.rate, 48_000)
    bright = speech * (1 + np.sin(np.arange(len(speech)) * (2 * np.pi * 14_000 / 48_000))).astype(np.float32) / 2
    soundfile.write(file := io.BytesIO(), bright, 48_000, format="WAV", subtype="FLOAT")
    form = {"name": "bright", "transcript": TRANSCRIPT}
    gateway.post("/v1/audio/voices", data=form, files={"audio_sample": file.getvalue()}).raise_for_status()
    request = {"input": "Hello.", "voice": "bright", "response_format": "pcm", "seed": 1}
    heard = np.frombuffer(gateway.post("/v1/audio/speech", json=request).content, "<i2") / 32_767
    full, dull = (
        next(tts.stream("Hello.", tts.voice(clip, TRANSCRIPT), seed=1))
        for clip in ((bright, 48_000), (resample(bright, 48_000, 24_000), 24_000))
    )
    assert_same(heard, full)
    assert np.abs(dull[: RATE // 2] - full[: RATE // 2]).max() > 2e-3


@pytest.mark.slow
def test_a_batch_job_writes_at_the_models_rate_and_resumes_here_what_a_server_made(server, tmp_path):
    (tmp_path / "book.txt").write_text(TEXT, "utf-8")
    job = ["say", f"--file={tmp_path}/book.txt", f"--chunk-store={tmp_path}/chunks", "--subtitles=vtt"]
    runs = {"2 made": [f"--server={server.grpc}"], "0 made": ["--model=hum", "--device=cpu"]}
    for made, model in runs.items():
        result = CliRunner().invoke(app, [*job, f"--output={tmp_path}/book.flac", *model])
        assert made in result.stderr, result.output
        samples, rate = decode(tmp_path / "book.flac")
        assert rate == RATE
        assert_hums(samples, rate)
        last_cue_ends = float((tmp_path / "book.vtt").read_text("utf-8").rpartition("--> 00:00:")[2][:6])
        assert last_cue_ends == pytest.approx(len(samples) / RATE, abs=0.002)


@pytest.mark.slow
def test_serving_it_never_imports_f5():
    program = (
        "import json, sys, f5serve, f5serve.launcher.repository, f5serve.cli.serve, f5serve.cli.say;"
        "f5serve.Synthesizer.load('hum', device='cpu').speak('Hi.');"
        "print(json.dumps([name for name in sys.modules if name.startswith('f5serve.families.')]))"
    )
    result = subprocess.run([sys.executable, "-c", program], env=os.environ | ENV, capture_output=True, check=True)
    assert sorted(json.loads(result.stdout)) == ["f5serve.families.base", "f5serve.families.registry"]
