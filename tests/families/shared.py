"""What every model must do through a real Triton, against the same model in this process.

Its gateway has another real Triton as the default, so each request finds the model by its voice alone.
"""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.soak import Soak
from f5serve import InputError, Synthesizer, demo
from f5serve.audio.decode import decode
from f5serve.bench import listen
from f5serve.bench.seeded import write_seeded
from f5serve.cli.main import app
from f5serve.client import http
from f5serve.client.grpc import GrpcClient
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.eager import EagerEngine
from f5serve.families.registry import open_family
from f5serve.streaming.model_info import ModelInfo
from tests.gateway.helpers import connect, events, refusal, upload
from tests.server.helpers import JOHN, LJSPEECH
from tests.support.agent import Agent
from tests.support.gateway import running_gateway
from tests.support.servers import PATIENCE, start_server, wait_for

SENTENCE = "Gulls followed us."
TEXT = f"The ferry left at seven, and nobody spoke. [pause:0.3s] {SENTENCE}"
WORDS = TEXT.replace("[pause:0.3s]", "").split()
AUDIO, _ = demo.clip()
CLIP, CLIPS = JOHN, (JOHN, LJSPEECH)
GIVEN = {"seed": 1, "steps": 2}
OPTIONS = Options(**GIVEN)
ROUTE, VOICE = "tested", "its own"


def is_same(samples, expected):
    return len(samples) == len(expected) and np.linalg.norm(samples - expected) <= 2e-3 * np.linalg.norm(expected)


def assert_same(samples, expected):
    assert expected.std() > 1e-3 and is_same(samples, expected)


def differ(one, other, by=0.02):
    return len(one) != len(other) or np.linalg.norm(one - other) > by * np.linalg.norm(other)


def joined(pieces):
    return np.concatenate([getattr(piece, "samples", piece) for piece in pieces])


def floats(data):
    return np.frombuffer(data, "<f4")


def speak(gateway, text=TEXT, **fields):
    request = {"input": text, "model": "tts-1", "voice": VOICE, "response_format": "f32le", **GIVEN, **fields}
    return gateway.post("/v1/audio/speech", json=request)


def assert_timed(words, samples, rate):
    """Each sentence's words lie along its own audio, on either side of the pause."""
    assert [text.strip() for text, *_ in words] == WORDS
    times = [time for _, *span in words for time in span]
    assert times == sorted(times) and 0 <= times[0] < 0.2
    assert times[-1] == pytest.approx(len(samples) / rate, abs=0.2)
    end, start = words[-4][2], words[-3][1]
    assert start - end >= 0.299 and not samples[round((end + start) / 2 * rate) :][:100].any()


@pytest.mark.slow
class Served:
    """A subclass gives a stock `name`, or a fixture `model` of its own."""

    name = env = None

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, tmp_path_factory):
        return write_seeded(cls.name, tmp_path_factory.mktemp("model"), "small", texts=[TEXT]).model

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, model):
        with start_server(model, "--device=cpu", env=cls.env) as server:
            yield server

    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, server, micro_server, tmp_path_factory):
        voices, routes = tmp_path_factory.mktemp("voices"), {ROUTE: server.grpc}
        with running_gateway(micro_server.grpc, voices, routes=routes) as url, connect(url) as client:
            client.timeout = PATIENCE
            upload(client, VOICE, model=ROUTE).raise_for_status()
            yield client

    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, server):
        with closing(GrpcClient(server.grpc)) as client:
            yield client

    @pytest.fixture(scope="class")
    @classmethod
    def info(cls, client):
        return ModelInfo.described(client.describe())

    @pytest.fixture(scope="class")
    @classmethod
    def tts(cls, model):
        return Synthesizer.load(model, device="cpu")

    @pytest.fixture(scope="class")
    @classmethod
    def whole(cls, tts):
        return tts.speak(TEXT, **GIVEN)

    @pytest.fixture(scope="class")
    @classmethod
    def streamed(cls, tts):
        return joined(tts.stream(TEXT, **GIVEN))

    @pytest.fixture(scope="class")
    @classmethod
    def sentence(cls, tts):
        return joined(tts.stream(SENTENCE, **GIVEN))

    def test_the_seed_and_the_voice_change_the_speech(self, tts, sentence):
        assert differ(joined(tts.stream(SENTENCE, **GIVEN | {"seed": 2})), sentence)
        assert differ(joined(tts.stream(SENTENCE, tts.voice(*demo.clip("ljspeech")), **GIVEN)), sentence)

    def test_tritons_models_give_the_speech_of_this_process(self, server, client, whole, streamed):
        replies = client.speak(TEXT, CLIP, OPTIONS).result(PATIENCE), http.speak(server.http, TEXT, CLIP, OPTIONS)
        pieces = list(client.stream(TEXT, CLIP, OPTIONS))
        assert len(pieces) > 1 and {each.sample_rate for each in (*replies, *pieces)} == {whole.sample_rate}
        for reply in replies:
            assert_same(reply.samples, whole.samples)
        assert_same(joined(pieces), streamed)

    def test_the_speech_api_gives_it_too_and_another_voice_reaches_the_other_model(
        self, gateway, info, whole, sentence
    ):
        reply = speak(gateway, stream=False)
        assert (reply.headers["X-Model"], reply.headers["X-Sample-Rate"]) == (ROUTE, str(whole.sample_rate))
        assert_same(floats(reply.content), whole.samples)
        assert_same(floats(speak(gateway, SENTENCE).content), sentence)
        other = speak(gateway, SENTENCE, voice="john")
        assert other.headers["X-Model"] == "f5-tts" and differ(floats(other.content), sentence)
        listed = gateway.get(f"/v1/models/{ROUTE}").json()
        assert (listed["family"], listed["defaults"]) == (info.family, info.defaults.given())

    def test_events_bring_the_speech_and_the_time_of_every_word(self, gateway, whole, streamed):
        found = events(speak(gateway, stream_format="sse", timestamps=True).content)
        types = [each["type"].removeprefix("speech.audio.") for each in found]
        assert (types[0], types[-1]) == ("delta", "done")
        assert_same(floats(b"".join(base64.b64decode(each.get("audio", "")) for each in found)), streamed)
        words = [tuple(word.values()) for each in found for word in each.get("words", ())]
        assert_timed(words, streamed, whole.sample_rate)
        assert_timed(whole.words, whole.samples, whole.sample_rate)

    def test_cartesias_routes_give_the_speech_and_the_socket_every_word(self, gateway, info, sentence):
        fields = {"voice": VOICE, "output_format": {"encoding": "pcm_f32le", "sample_rate": info.sample_rate}, **GIVEN}
        assert_same(floats(gateway.post("/tts/bytes", json={"transcript": SENTENCE, **fields}).content), sentence)
        with closing(Agent(gateway.base_url)) as agent:
            reply = agent.speak(SENTENCE, language=None, **fields)
        assert reply.ending["type"] == "done" and [word.strip() for word, *_ in reply.words] == SENTENCE.split()
        assert_same(np.trim_zeros(floats(reply.audio)), np.trim_zeros(sentence))

    def test_a_job_resumes_here_what_it_made_through_the_gateway(self, model, gateway, info, tmp_path):
        (tmp_path / "book.txt").write_text(f"The ferry left.\n\n{SENTENCE}", "utf-8")
        job = ["say", f"--file={tmp_path}/book.txt", f"--chunk-store={tmp_path}/chunks", "--subtitles=vtt", "--steps=2"]
        runs = {
            "2 made": [f"--server={gateway.base_url}", f"--voice={VOICE}"],
            "0 made": [f"--model={model}", "--device=cpu", "--voice=john", f"--voices-dir={tmp_path}"],
        }
        for made, way in runs.items():
            result = CliRunner().invoke(app, [*job, f"--output={tmp_path}/book.flac", *way])
            assert made in result.stderr, result.output
            samples, rate = decode(tmp_path / "book.flac")
            assert rate == info.sample_rate and samples.std() > 1e-3
            last_cue_ends = float((tmp_path / "book.vtt").read_text("utf-8").rpartition("--> 00:00:")[2][:6])
            assert last_cue_ends == pytest.approx(len(samples) / rate, abs=0.002)

    def test_instructions_change_the_speech_or_are_named_as_ignored(self, gateway, client, info, sentence):
        reply = speak(gateway, SENTENCE, instructions="Whisper it.")
        is_ignored = "instructions" in info.ignored_options
        assert reply.headers.get("X-Ignored-Fields") == ("instructions" if is_ignored else None)
        assert differ(floats(reply.content), sentence) != is_ignored
        pieces = client.stream(SENTENCE, CLIP, Options(**GIVEN, instructions="Whisper it."))
        assert_same(joined(pieces), floats(reply.content))

    def test_a_clip_with_no_transcript_speaks_or_is_refused(self, gateway, client, info, tts):
        upload(gateway, "wordless", transcript="", no_transcript="true", model=ROUTE).raise_for_status()
        reply, wordless = speak(gateway, SENTENCE, voice="wordless"), Clip(CLIP.samples, CLIP.rate, "")
        if info.needs_transcript:
            assert "has no transcript" in refusal(reply, 400)
            with pytest.raises(InputError, match="transcript"):
                list(client.stream(SENTENCE, wordless, OPTIONS))
        else:
            expected = joined(tts.stream(SENTENCE, tts.voice(AUDIO, ""), **GIVEN))
            assert_same(floats(reply.content), expected)
            assert_same(joined(client.stream(SENTENCE, wordless, OPTIONS)), expected)

    @pytest.mark.parametrize(("option", "value"), [("sway", 0.9), ("duration", 2.0)])
    def test_an_option_changes_the_speech_or_is_refused_by_name(self, gateway, client, info, option, value):
        reply, options = speak(gateway, SENTENCE, **{option: value}), Options(**{option: value})
        if option not in info.refused_options:
            assert differ(floats(reply.raise_for_status().content), floats(speak(gateway, SENTENCE).content), by=5e-4)
            return
        message = f"{option} cannot be used with a {info.family} model"
        assert message in refusal(reply, 400)
        with pytest.raises(InputError, match=message):
            client.speak(SENTENCE, CLIP, options).result(PATIENCE)
        with pytest.raises(InputError, match=message):
            list(client.stream(SENTENCE, CLIP, options))

    def test_a_request_sounds_the_same_in_a_step_with_others(self, tts, monkeypatch):
        def say(seed):
            return tts.speak(SENTENCE, voices[seed % 2], seed=seed, steps=3).samples

        def velocity(engine, x, condition, time, layout, real=EagerEngine.velocity):
            sequences.append(len(layout.lengths))
            return real(engine, x, condition, time, layout)

        def share_a_step():
            with ThreadPoolExecutor() as threads:
                for samples, expected in zip(threads.map(say, range(3)), alone, strict=True):
                    assert_same(samples, expected)
            return max(sequences) > 2  # one request's guidance branches

        voices = [tts.voice((each.samples[: 2 * each.rate], each.rate), "Good morning to you all.") for each in CLIPS]
        alone, sequences = list(map(say, range(3))), []
        monkeypatch.setattr(EagerEngine, "velocity", velocity)
        wait_for(share_a_step, "a step with several requests", patience=60)

    def test_a_short_soak(self, server, client):
        endings = Soak(server, client, cases=3).wave(requests=12, concurrency=6)
        assert endings == {"own audio": 8, "refused": 2, "cancelled": 2}

    def test_listening_hands_whisper_the_speech_and_fails_on_gibberish(self, model, whole, tmp_path, monkeypatch):
        heard, lines = [], []
        whisper = SimpleNamespace(
            check_language=len, count_tokens=len, transcribe=lambda *audio, **_: heard.append(audio) or "la la"
        )
        monkeypatch.setattr(listen, "Transcriber", lambda name: whisper)
        monkeypatch.setattr(listen, "OPTIONS", OPTIONS)
        listener, family = listen.Listener(CLIP, TEXT, "en", "", tmp_path), open_family(Settings(model, device="cpu"))
        listener.check_model(family)
        assert not listener.listen(family, lines.append) and "the reference is gibberish" in lines[-1]
        [(samples, rate, _)] = heard
        assert rate == whole.sample_rate
        assert_same(samples[: len(whole.samples)], whole.samples)
