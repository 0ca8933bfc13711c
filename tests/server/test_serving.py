"""Many requests at once, through a real Triton."""

from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.soak import Soak
from f5serve import Synthesizer
from f5serve.client import http
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_FRAMES
from f5serve.streaming.model_info import F5_TTS
from tests.server.helpers import (
    JOHN,
    LJSPEECH,
    QUICK,
    in_background,
    same_audio,
    speak,
    stream,
    wait_for_metric,
    wait_until_idle,
)
from tests.support.servers import wait_for
from tests.support.texts import passage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tts(micro_model):
    return Synthesizer.load(micro_model.model)


def test_http_grpc_and_streams_on_one_deployment_sound_as_the_library_does(micro_server, client, tts):
    text, voice = passage(60), tts.voice((JOHN.samples, JOHN.rate), JOHN.transcript)
    chosen = {"steps": 1, "cfg_strength": 0.0, "seed": 1}
    expected = tts.speak(text, voice, **chosen).samples
    assert same_audio(speak(client, text), expected)
    assert same_audio(http.speak(micro_server.http, text, JOHN, QUICK).samples, expected)
    assert same_audio(stream(client, text), np.concatenate(list(tts.stream(text, voice, **chosen))))


def test_pause_tags_a_slow_speed_and_the_refusal_of_a_voice_tag_reach_both_models(client):
    for route in (speak, stream):
        samples = route(client, "Wait for it. [pause:2s] Now then.")
        assert np.diff(np.flatnonzero(samples)).max() / F5_TTS.sample_rate == pytest.approx(2, abs=0.005)
        usual, slow = (len(route(client, options=replace(QUICK, speed=speed))) for speed in (1, 0.5))
        assert slow == pytest.approx(2 * usual, rel=0.03)
        with pytest.raises(InputError, match="only the gateway and"):
            route(client, "Hello. [voice:john] Hi.")


def test_a_short_request_beside_a_long_one_sounds_the_same_and_returns_first(micro_server, client):
    options = replace(QUICK, steps=2, cfg_strength=2.0)
    alone = speak(client, "Thanks for calling.", options=options)
    long = client.speak(passage(40), LJSPEECH, replace(options, steps=128))
    wait_for_metric(micro_server, "queue_depth", 1)
    assert same_audio(speak(client, "Thanks for calling.", options=options), alone)
    assert long.cancel()


@pytest.mark.parametrize("steps", [8, 24])
def test_steps_without_a_pruned_grid_reach_the_end_of_the_flow(client, steps):
    def off(count):
        return np.linalg.norm(speak(client, "Hi.", options=replace(QUICK, steps=count)) - fine) / np.linalg.norm(fine)

    fine = speak(client, "Hi.", options=replace(QUICK, steps=32))
    assert off(steps) < off(2) / 2


def test_streams_without_request_ids_each_get_their_own_audio(client):
    requests = [(passage(12), (JOHN, LJSPEECH)[seed % 2], replace(QUICK, seed=seed)) for seed in range(8)]
    together = [in_background(stream, client, *request) for request in requests]
    wait(together)
    alone = [stream(client, *request) for request in requests]
    assert [[same_audio(one.result(), other) for other in alone] for one in together] == np.eye(8, dtype=bool).tolist()


@pytest.mark.parametrize("route", [speak, stream])
def test_two_clips_with_one_transcript_are_two_voices(client, route):
    other = Clip(LJSPEECH.samples, LJSPEECH.rate, JOHN.transcript)
    john, not_john, john_again = (route(client, clip=clip) for clip in (JOHN, other, JOHN))
    assert same_audio(john_again, john)
    assert not same_audio(not_john, john)


def test_a_stream_opens_with_the_same_short_piece_however_long_it_is(client):
    def first_piece(words):
        with closing(client.stream(passage(words), JOHN, QUICK)) as pieces:
            return next(pieces).samples

    short, long = first_piece(20), first_piece(300)
    assert 0.8 * F5_TTS.sample_rate <= len(long) <= 3 * F5_TTS.sample_rate
    assert abs(len(short) - len(long)) <= 0.2 * len(long)


def test_a_hang_up_drops_the_rest_of_a_stream(micro_server, client):
    wait_until_idle(micro_server)
    cancelled, made = (
        micro_server.metric("cancellations_total", kind="stream"),
        micro_server.metric("batch_frames_count"),
    )
    with closing(client.stream(passage(2_500), JOHN, replace(QUICK, steps=4))) as pieces:
        next(pieces)
    wait_for(lambda: micro_server.metric("cancellations_total", kind="stream") > cancelled, "the cancellation")
    wait_until_idle(micro_server)
    assert micro_server.metric("batch_frames_count") - made < 4 * 10  # of over 50 chunks


def test_a_live_stream_overtakes_300_bulk_paragraphs(micro_server, client):
    bulk = [client.speak(passage(30), JOHN, replace(QUICK, steps=32, priority="bulk")) for _ in range(300)]
    wait_for(lambda: micro_server.metric("queue_depth") > 290, "the queue to fill")
    assert len(stream(client))
    assert sum(speech.cancel() for speech in bulk) > 280
    wait_until_idle(micro_server)


def test_a_live_stream_opens_beside_24_long_ones(micro_server, client):
    long = [client.stream(passage(1_000), JOHN, replace(QUICK, seed=seed)) for seed in range(24)]
    wait([in_background(next, pieces) for pieces in long])
    assert len(stream(client))
    wait_for_metric(micro_server, "open_streams", 24)
    for pieces in long:
        pieces.close()
    wait_until_idle(micro_server)


def test_cancels_that_race_completion_leave_the_server_up(client):
    expected = speak(client, "Hi.")
    for delay in np.linspace(0, 0.08, 40):
        speech = client.speak("Hi.", JOHN, QUICK)
        wait([speech], delay)
        speech.cancel()
    assert same_audio(speak(client, "Hi."), expected)


def test_calls_cancelled_as_soon_as_they_are_sent_are_dropped_and_leave_the_server_up(micro_server, client):
    """Each would run for minutes, and most are overtaken by their cancellations."""
    for _ in range(200):
        assert client.speak("Hello there. " * 1_000, JOHN, replace(QUICK, steps=128)).cancel()
    assert len(speak(client, "Hi."))
    wait_until_idle(micro_server)


def test_lengths_at_the_edges_get_the_same_answer_alone_and_together(client):
    clip = Clip(JOHN.samples[12_000:30_000], JOHN.rate, "Some words")
    prompt = round(F5_TTS.pace(clip).seconds * F5_TTS.frame_rate)

    def answer(total):
        """As a chunk, since a whole text would be spoken at its natural pace and stretched."""
        options = replace(QUICK, duration=(total - prompt) / F5_TTS.frame_rate)
        try:
            return client.synthesize(clip, Chunk("No.", options, stream=str(total))).result()
        except InputError as error:
            return str(error)

    totals = [99, 100, 3_000, 3_001, MAX_FRAMES, MAX_FRAMES + 1]
    *alone, refusal = map(answer, totals)
    assert [len(samples) for samples in alone] == [(total - prompt - 1) * F5_TTS.hop_length for total in totals[:-1]]
    assert "4097 frames; the limit is 4096" in refusal
    *together, again = (call.result() for call in [in_background(answer, total) for total in totals])
    assert again == refusal
    assert all(map(same_audio, together, alone))


def test_a_stream_takes_100_000_characters_and_refuses_at_once_what_it_cannot_take(client):
    with closing(client.stream(passage(100) * 200, JOHN, QUICK)) as pieces:
        assert len(next(pieces).samples)
    for text, cause in [("word " * 40_001, "limit is 200,000"), (passage(20) + " Καλημέρα κόσμε" * 20, "vocabulary")]:
        with pytest.raises(InputError, match=cause):
            next(client.stream(text, JOHN, QUICK))


def test_a_short_soak(micro_server, client):
    endings = Soak(micro_server, client, cases=9).wave(requests=80, concurrency=32)
    assert endings == {"own audio": 64, "refused": 8, "cancelled": 8}
