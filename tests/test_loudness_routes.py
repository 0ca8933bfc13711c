"""`loudness` on each route, through a real Triton. The model makes noise, so a stream is judged by its gain."""

from contextlib import closing

import numpy as np
import pytest

from f5serve import InputError, Synthesizer, demo
from f5serve.audio.decode import decode
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.runtime.pipeline import Pipeline
from tests.gateway.helpers import connect, speak
from tests.support.agent import Agent
from tests.support.gateway import running_gateway
from tests.support.meter import lufs, true_peak

CLIP = Clip(*decode(demo.clip()[0]), demo.clip()[1])
TEXT = "It was late, and the last train had gone. We walked home by the river, and nobody said a word all the way."
RATE = 24_000


@pytest.fixture(scope="module")
def routes(micro_server, micro_model, tmp_path_factory):
    """Each takes options and gives samples."""
    tts = Synthesizer(Pipeline.load(micro_model))
    with (
        closing(GrpcClient(micro_server.grpc)) as client,
        running_gateway(micro_server.grpc, tmp_path_factory.mktemp("voices")) as url,
        connect(url) as http,
        closing(Agent(url)) as agent,
    ):

        def api(**fields):
            return np.frombuffer(speak(http, TEXT, response_format="f32le", **fields).content, "<f4")

        def socket(**options):
            format = {"container": "raw", "encoding": "pcm_f32le", "sample_rate": RATE}
            return np.frombuffer(agent.speak(TEXT, str(options), output_format=format, **options).audio, "<f4")

        yield {
            "f5_tts": lambda **options: client.speak(TEXT, CLIP, Options(**options)).result(60).samples,
            "f5_tts_stream": lambda **options: np.concatenate(
                [piece.samples for piece in client.stream(TEXT, CLIP, Options(**options), timeout=60)]
            ),
            "speak": lambda **options: tts.speak(TEXT, **options).samples,
            "stream": lambda **options: np.concatenate(list(tts.stream(TEXT, **options))),
            "api whole": lambda **options: api(stream=False, **options),
            "api as OpenAI's SDK": lambda **options: np.frombuffer(
                http.post(
                    "/v1/audio/speech",
                    json={"input": TEXT, "response_format": "f32le", **options},
                    headers={"x-stainless-lang": "python"},
                ).content,
                "<f4",
            ),
            "api stream": api,
            "socket": socket,
        }


@pytest.mark.parametrize("route", ["f5_tts", "speak", "api whole", "api as OpenAI's SDK"])
def test_a_whole_request_has_the_loudness(routes, route):
    samples = routes[route](loudness=-17, steps=2, seed=1)
    assert lufs(samples, RATE) == pytest.approx(-17, abs=0.5) and true_peak(samples) <= -3


@pytest.mark.parametrize("route", ["f5_tts_stream", "stream", "api stream", "socket"])
def test_a_stream_has_the_gain_that_would_bring_its_clip_to_the_loudness(routes, route):
    plain, set = (routes[route](steps=2, seed=1, **options) for options in ({}, {"loudness": -36}))
    gain, unclipped = 10 ** ((-36 - lufs(CLIP.samples, CLIP.rate)) / 20), np.abs(plain) < 1
    np.testing.assert_allclose(set[unclipped], plain[unclipped] * gain, rtol=0.02, atol=1e-4)


def test_a_chunk_on_its_own_takes_no_loudness(micro_server):
    chunk = Chunk("Hello.", Options(loudness=-19), stream="a")
    with closing(GrpcClient(micro_server.grpc)) as client, pytest.raises(InputError, match="takes no loudness"):
        client.synthesize(CLIP, chunk).result(60)
