"""The `openai` package, the gateway and a real Triton."""

import asyncio
import base64
import io
import struct
import wave
from contextlib import closing

import numpy as np
import openai
import pytest

from f5serve.client.grpc import GrpcClient
from f5serve.gateway.cartesia import context
from f5serve.gateway.voices.store import OPENAI_NAMES
from tests.gateway.helpers import (
    JOHN,
    LINDA,
    SEVERAL_CHUNKS,
    VOICES,
    WORDS,
    assert_same_speech,
    connect,
    events,
    inline,
    pcm,
    refusal,
    sdk,
    seconds,
    sentences,
    speak,
    streaming,
    upload,
    wav,
)
from tests.support.agent import Agent
from tests.support.gateway import running_gateway
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}


@pytest.fixture(scope="module")
def http(micro_server, tmp_path_factory):
    with running_gateway(micro_server.grpc, tmp_path_factory.mktemp("voices")) as url, connect(url) as client:
        yield client


@pytest.fixture(scope="module")
def speech(http):
    return sdk(http).audio.speech


@pytest.fixture
def sent(monkeypatch):
    """The future of each chunk that the gateway sends. Triton's `queue_depth` lags, and may show one that is done."""
    futures, synthesize = [], GrpcClient.synthesize

    def watched(*arguments):
        futures.append(future := synthesize(*arguments))
        return future

    monkeypatch.setattr(GrpcClient, "synthesize", watched)
    return futures


def asking(text="Thanks for calling. How can I help you this morning?", format="pcm", extra=(), **fields):
    """The SDK's arguments."""
    usual = {"model": "gpt-4o-mini-tts", "voice": "alloy", "input": text, "response_format": format}
    return usual | fields | {"extra_body": {"steps": 1, "seed": 1, **dict(extra)}}


def streamed(speech, **arguments):
    with speech.with_streaming_response.create(**arguments) as response:
        assert response.headers["transfer-encoding"] == "chunked"
        return b"".join(response.iter_bytes())


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_every_format_decodes_to_the_length_asked_for(speech, format):
    arguments = asking(format=format, extra={"duration": 3.4})
    buffered = speech.create(**arguments)
    assert buffered.response.headers["content-type"] == MEDIA_TYPES[format]
    for data in (buffered.content, streamed(speech, **arguments)):
        assert seconds(data, format) == pytest.approx(3.4, abs=0.1)


def test_the_async_client_gets_each_of_many_streams_whole(http, speech):
    async def listen(client, seed):
        async with client.audio.speech.with_streaming_response.create(**asking(extra={"seed": seed})) as response:
            return b"".join([piece async for piece in response.iter_bytes()])

    async def listen_to_all():
        async with sdk(http, kind=openai.AsyncOpenAI) as client:
            buffered = await client.audio.speech.create(**asking(extra={"seed": 0}))
            return buffered.content, await asyncio.gather(*(listen(client, 10 * index) for index in range(4)))

    buffered, streams = asyncio.run(listen_to_all())
    assert_same_speech(buffered, streams[0])
    assert len(set(streams)) == 4
    for index, stream in enumerate(streams):
        assert_same_speech(stream, speech.create(**asking(extra={"seed": 10 * index})).content)


def test_wav_has_one_header_and_true_sizes_when_buffered(http, speech):
    samples = speech.create(**asking(SEVERAL_CHUNKS)).content
    stream = streamed(speech, **asking(SEVERAL_CHUNKS, "wav"))
    assert stream[:4] + stream[36:44] == b"RIFFdata\xff\xff\xff\xff"
    assert_same_speech(stream[44:], samples)
    by_hand = speak(http, response_format="wav", stream=False, steps=1)
    assert int(by_hand.headers["content-length"]) == len(by_hand.content)
    for whole in (speech.create(**asking(SEVERAL_CHUNKS, "wav")).content, by_hand.content):
        assert struct.unpack_from("<I", whole, 4) == (len(whole) - 8,)
        with wave.open(io.BytesIO(whole)) as file:
            assert file.getparams()[:4] == (1, 2, 24_000, (len(whole) - 44) / 2)


def test_events_carry_the_audio_and_then_say_done(speech):
    with speech.with_streaming_response.create(**asking(stream_format="sse")) as response:
        assert response.headers["content-type"] == "text/event-stream"
        *deltas, done = events(response.read())
    assert done == {"type": "speech.audio.done"}
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert_same_speech(audio, speech.create(**asking()).content)


def test_each_of_openais_voices_gives_24_khz_mono_pcm(speech):
    for voice in OPENAI_NAMES:
        data = streamed(speech, **asking("Hi.", voice=voice, extra={"duration": 0.5}))
        assert len(data) == pytest.approx(0.5 * 24_000 * 2, abs=1_024)


@pytest.mark.parametrize(("format", "asked", "rate"), [("mulaw", None, 8_000), ("pcm", 16_000, 16_000)])
def test_telephony_formats(http, format, asked, rate):
    response = speak(http, response_format=format, sample_rate=asked, duration=1, steps=1)
    assert response.headers["x-sample-rate"] == str(rate)
    assert seconds(response.content, format, rate) == pytest.approx(1, abs=0.02)


def test_length_scales_with_speed(speech):
    def length(speed):
        arguments = asking(sentences(1), voice={"id": "john"}, instructions="Be cheerful.", speed=speed)
        return len(speech.create(**arguments).content)

    assert [length(0.25) / length(1), length(4) / length(1)] == pytest.approx([4, 0.25], rel=0.1)


def test_the_seed_in_the_header_repeats_the_speech(http):
    first = speak(http, steps=1)
    assert_same_speech(speak(http, steps=1, seed=int(first.headers["x-seed"])).content, first.content)
    assert speak(http, steps=1).content != first.content


def test_each_request_gets_the_clip_it_means_though_the_transcripts_are_equal(http):
    def said(**fields):
        return speak(http, steps=1, seed=1, **fields).content

    johns, lindas = said(**inline(JOHN)), said(**inline(LINDA))
    assert johns != lindas
    upload(http, "swapped", JOHN)
    assert_same_speech(said(voice="swapped"), johns)
    http.put(f"{VOICES}/swapped", data={"transcript": WORDS}, files={"audio_sample": LINDA.read_bytes()})
    assert_same_speech(said(voice="swapped"), lindas)


def test_silence_round_a_stored_clip_does_not_slow_the_voice(http):
    upload(http, "padded", wav(np.pad(pcm(JOHN.read_bytes()[44:]), 72_000)))
    padded, plain = (len(speak(http, WORDS, steps=1, voice=voice).content) for voice in ("padded", "john"))
    assert padded == pytest.approx(plain, rel=0.02)


def test_text_outside_the_models_vocabulary_is_refused(http):
    assert "ภ" in refusal(speak(http, "ภาษาไทย ภาษาไทย"), 400)


def test_a_hang_up_after_the_first_of_fifty_chunks_empties_tritons_queue(http, micro_server, sent):
    wait_for(lambda: not micro_server.metric("queue_depth"), "an idle server")
    cancelled, spoken = (micro_server.metric(name) for name in ("cancellations_total", "audio_seconds_total"))
    with streaming(http, sentences(150), steps=48) as response:
        pieces = response.iter_bytes()
        next(pieces)
        wait_for(lambda: len(sent) >= 3, "the next two chunks")
    wait_for(lambda: all(chunk.done() for chunk in sent), "the hang-up")
    assert sent[-1].cancelled()
    wait_for(lambda: micro_server.metric("cancellations_total") > cancelled, "the cancellation")
    wait_for(lambda: not micro_server.metric("queue_depth"), "an empty queue")
    assert speak(http, steps=1).status_code == 200
    assert micro_server.metric("audio_seconds_total") - spoken < 100  # of about 900


def test_a_socket_speaks_tokens_and_a_cancel_reaches_the_model(http, micro_server, sent, monkeypatch):
    monkeypatch.setattr(context, "AHEAD_SECONDS", 1e6)
    text, before = "Your total is $12.50, thank you. Goodbye!", micro_server.metric("cancellations_total")
    with closing(Agent(http.base_url)) as agent:
        agent.send(sentences(2_000), "long", steps=128)
        wait_for(lambda: sent, "a chunk")
        agent.cancel("long")
        agent.send_tokens(text)
        reply = agent.speak("")
    assert [word.strip() for word, *_ in reply.words] == text.split()
    assert 1 < reply.words[-1][2] <= len(reply.audio) / 16_000 + 0.001
    assert sent[0].cancelled()
    wait_for(lambda: micro_server.metric("cancellations_total") > before, "the cancellation")
