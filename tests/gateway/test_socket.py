"""Cartesia's protocol on /tts/websocket, and the ways in which Pipecat and LiveKit depend on it."""

import json
import threading
import time
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from f5serve.core.errors import InputError
from f5serve.gateway.cartesia import context, sender
from tests.gateway.helpers import LINDA, LINDAS_WORDS, SEVERAL_CHUNKS, decoded, metric, pcm, sentences, speak, upload
from tests.support.agent import TELEPHONE, Agent, Reply
from tests.support.scripted_triton import PATIENCE
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton, chunk_index, length

PRICED = "Your total today is $12.50, thank you. It ships on March 3, 2024. Have a very good day!"


@pytest.fixture
def agent(http):
    with closing(Agent(http.base_url)) as agent:
        yield agent


@pytest.fixture
def unpaced(monkeypatch):
    monkeypatch.setattr(context, "AHEAD_SECONDS", 1e6)


def said(triton):
    return " ".join(call.text for call in sorted(triton.calls, key=chunk_index))


def hold(triton, when=lambda call: True):
    """The calls wait until they are cancelled."""
    triton.before = lambda call: when(call) and call.ended.wait(PATIENCE)


def test_a_context_gives_chunks_and_words_and_then_one_done(agent):
    reply = agent.speak("Hello there.")
    assert {each["type"] for each in reply.messages[:-1]} == {"chunk", "timestamps"}
    assert all(each["done"] is False for each in reply.messages[:-1])
    assert reply.ending == {"type": "done", "context_id": "a", "done": True, "status_code": 200}
    assert agent.speak(id="b").ending["type"] == "done" and not agent.unread


def test_a_whole_text_sounds_as_it_does_over_http(agent, http, triton, unpaced):
    over_http = speak(http, SEVERAL_CHUNKS, seed=3, steps=5, speed=1.25, language="en").content
    calls = [(call.text, call.options) for call in sorted(triton.calls, key=chunk_index)]
    triton.calls.clear()
    audio = {**TELEPHONE, "sample_rate": 24_000}
    reply = agent.speak(SEVERAL_CHUNKS, output_format=audio, seed=3, steps=5, generation_config={"speed": 1.25})
    assert [(call.text, call.options) for call in sorted(triton.calls, key=chunk_index)] == calls
    assert b"".join(piece for piece in reply.pieces if len(piece) > 2) == over_http


@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 24_000, 44_100, 48_000])
@pytest.mark.parametrize("encoding", ["s16le", "f32le", "mulaw", "alaw"])
def test_each_encoding_at_each_rate(agent, triton, encoding, rate):
    audio = {"container": "raw", "encoding": f"pcm_{encoding}", "sample_rate": rate}
    reply = agent.speak("Good morning to you.", output_format=audio)
    samples, _ = decoded(reply.audio, encoding.replace("s16le", "pcm"), rate)
    assert len(samples) / rate == pytest.approx(length(triton.calls[0]), abs=0.001)
    assert np.abs(np.fft.rfft(samples[:rate])).argmax() == 440
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.05)


def test_volume_scales_the_samples(agent):
    usual, soft = (pcm(agent.speak(generation_config={"volume": each, "emotion": "calm"}).audio) for each in (1, 0.5))
    np.testing.assert_allclose(soft, usual / 2, atol=1e-4)


def test_contexts_share_a_socket_and_do_not_wait_for_each_other(agent, triton):
    hold(triton, lambda call: "slow" in call.text)
    agent.send("This one is slow.", "slow")
    for one, other in zip(["Red ", "and gre", "en."], ["Cats a", "nd ", "dogs."], strict=True):
        agent.send(one, "colours", more=True)
        agent.send(other, "pets", more=True)
    for id, words in [("pets", "Cats and dogs."), ("colours", "Red and green.")]:
        assert [word.strip() for word, *_ in agent.speak("", id).words] == words.split()


def test_a_voice_is_found_by_name_or_id_and_a_model_by_name(start, triton, cleanup):
    other = cleanup.enter_context(closing(ToneTriton()))
    http, words = start(triton.address, routes={"second": other.address}), LINDAS_WORDS.upper()
    agent, voice = (
        cleanup.enter_context(closing(Agent(http.base_url))),
        upload(http, "mine", LINDA, words).json(),
    )
    for asked in ({"mode": "id", "id": "mine"}, {"mode": "id", "id": voice["id"]}, "mine"):
        assert agent.speak(voice=asked, model_id="Second").ending["type"] == "done"
    assert [call.clip.transcript for call in other.calls] == [words] * 3 and not triton.calls
    assert agent.speak(model_id="sonic-3.6").audio and len(triton.calls) == 1


def test_a_turn_with_no_text_is_done_without_audio(agent, triton):
    assert [each["type"] for each in agent.speak(" ").messages] == ["done"] and not triton.calls


def test_word_times_can_be_turned_off(agent):
    reply = agent.speak(add_timestamps=False)
    assert reply.audio and not reply.of_type("timestamps")


def test_a_message_may_leave_out_all_but_its_text(agent, triton):
    agent.socket.send('{"transcript": "Hello there."}')
    first = json.loads(agent.socket.recv(PATIENCE))
    assert len(Reply([first]).audio) / 2 / 24_000 == pytest.approx(length(triton.calls[0]), abs=0.001)
    assert agent.until(first["context_id"]).ending["type"] == "done"


def test_speech_starts_at_the_first_clause_and_at_no_comma_inside_a_date(agent, triton):
    agent.send_tokens("It ships on March 3, 2024, and you", max_buffer_delay_ms=5_000)
    agent.until(types=["chunk"])
    agent.speak(" will have it soon.")
    ends = [call.text.split()[-1] for call in sorted(triton.calls, key=chunk_index)]
    assert "twenty-four," in ends
    assert said(triton) == "It ships on March third, twenty twenty-four, and you will have it soon."


@pytest.mark.parametrize("fields", [{"max_buffer_delay_ms": 0}, {"max_buffer_delay_ms": 30}, {"flush": True}])
def test_an_unfinished_sentence_is_spoken_whole_once_it_may_wait_no_longer(agent, triton, fields, monkeypatch):
    monkeypatch.setattr(context, "DELAY_MS", 1e6)
    agent.send("Let me check that", more=True, **fields)
    reply = agent.until(types=["timestamps"])
    assert [word for word, *_ in reply.words] == ["Let", "me", "check", "that "]
    assert agent.speak(" for you.").ending["type"] == "done"
    assert [call.text for call in triton.calls] == ["Let me check that", "for you."]


def test_the_end_of_a_piece_does_not_wait_for_more_text(agent, triton, monkeypatch):
    monkeypatch.setattr(sender, "QUIET_SECONDS", 0.05)
    agent.send("Let me check that.", more=True, max_buffer_delay_ms=0)
    sent = b""
    while len(piece := agent.until(types=["chunk"]).audio) > 2 or not sent:  # until it is only kept alive
        sent += piece if len(piece) > 2 else b""
    assert len(sent) / 2 / 8_000 == pytest.approx(length(triton.calls[0]), abs=0.001)


def test_quirk_1_times_run_from_the_start_of_the_contexts_audio(agent, triton, unpaced):
    for sentence in ("Good morning.", "[pause:2s] How are you today?", "Well then."):
        agent.send(sentence, more=True, max_buffer_delay_ms=0)
    reply = agent.speak("")
    starts, samples = {word.strip(): start for word, start, _ in reply.words}, pcm(reply.audio)
    assert all(one[2] <= other[1] for one, other in pairwise(reply.words))
    assert starts["How"] == pytest.approx(length(triton.calls[0]) + 2, abs=0.1)
    assert reply.words[-1][2] == pytest.approx(len(samples) / 8_000, abs=0.1)


def test_quirk_2_words_come_back_as_written(agent, triton):
    reply = agent.speak(PRICED)
    assert [word.strip() for word, *_ in reply.words] == PRICED.split()
    assert "twelve dollars and fifty cents" in said(triton)


def test_quirk_3_a_sentences_last_word_has_a_trailing_space(agent):
    words = [word for word, *_ in agent.speak('Pay for it today. It ships "soon!" Is it so? Yes').words]
    assert [word for word in words if word.endswith(" ")] == ["today. ", '"soon!" ', "so? ", "Yes "]
    assert "".join(word for word, *_ in agent.speak("你好。我们走", language="zh").words) == "你好。我们走"


@pytest.mark.parametrize(("encoding", "silence"), [("s16le", b"\0\0"), ("mulaw", b"\xff"), ("alaw", b"\xd5")])
@pytest.mark.parametrize("stalled", [0, 1])
def test_quirk_4_a_stalled_context_sends_silent_samples(agent, triton, monkeypatch, stalled, encoding, silence):
    monkeypatch.setattr(sender, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sender, "FIRST_QUIET_SECONDS", 0.01)
    resumed = threading.Event()
    triton.before = lambda call: chunk_index(call) == stalled and resumed.wait(PATIENCE)
    text = "Thanks for calling us. We are open today from nine in the morning until six in the evening."
    agent.send(text, output_format={"encoding": f"pcm_{encoding}"})
    triton.wait_for_calls(stalled + 1)
    pieces = []
    while pieces[-3:] != [silence] * 3:
        pieces += agent.until(types=["chunk"]).pieces
    resumed.set()
    assert agent.until().ending["type"] == "done"


def test_after_a_stall_words_come_one_by_one_with_their_places_in_the_audio(agent, triton, monkeypatch):
    text, fast = "Thanks for calling us.", {"max_buffer_delay_ms": 0, "generation_config": {"speed": 4}}
    monkeypatch.setattr(sender, "STALL_SECONDS", 0)
    monkeypatch.setattr(sender, "QUIET_SECONDS", 0.9)  # longer than the first piece
    agent.send(text, more=True, **fast)
    first = []
    while first[-1:] != [b"\0\0"]:
        first += agent.until(types=["chunk"]).pieces
    reply = agent.speak("We are open.", **fast)
    assert [each["word_timestamps"]["words"] for each in reply.of_type("timestamps")] == [["We"], ["are"], ["open. "]]
    assert reply.words[-1][2] == pytest.approx(len(b"".join(first) + reply.audio) / 16_000, abs=0.05)


def test_after_a_stall_livekit_gets_its_words_at_once_and_timed_by_the_clock(http, triton):
    triton.before = lambda call: chunk_index(call) and time.sleep(1.3)
    with closing(Agent(http.base_url, user_agent_header="LiveKit Agents Cartesia Plugin/1.8.9")) as agent:
        reply = agent.speak("Hi.\n\nWe are open.", generation_config={"speed": 4})
    assert len(reply.of_type("timestamps")) == 2
    assert reply.words[1][1] > 1.2 and reply.words[-1][2] > len(reply.audio) / 16_000 + 0.3


def test_quirk_5_every_message_is_under_1_mib(agent, triton, unpaced):
    audio = {"container": "raw", "encoding": "pcm_f32le", "sample_rate": 48_000}
    reply = agent.speak(sentences(5), output_format=audio)
    assert max(map(length, triton.calls)) > 10 and reply.ending["type"] == "done"
    assert max(len(json.dumps(each)) for each in reply.messages) < 2**20


def test_quirk_6_synthesis_stays_a_bounded_way_ahead(agent, triton, monkeypatch):
    monkeypatch.setattr(sender, "QUIET_SECONDS", 0.1)
    agent.send(sentences(200))
    pieces = []
    while not (pieces[-2:] == [b"\0\0"] * 2 and sum(map(length, triton.calls)) > context.AHEAD_SECONDS):
        pieces += agent.until(types=["chunk"]).pieces
    assert sum(map(length, triton.calls)) < context.AHEAD_SECONDS + 25


def test_quirk_6_closing_the_socket_cancels_every_context(agent, triton, http):
    hold(triton)
    for id in "abc":
        agent.send(sentences(3), id)
    triton.wait_for_calls(3)
    agent.close()
    assert all(call.ended.wait(PATIENCE / 2) for call in triton.calls)
    wait_for(lambda: not metric(http, "open_streams"), "the contexts to end")
    assert len(triton.calls) == 3


def test_quirk_7_a_cancel_stops_its_context_alone_and_an_unknown_one_is_ignored(agent, triton):
    hold(triton, lambda call: "fox" in call.text)
    agent.send(sentences(3), "long")
    agent.send("Still", "kept", more=True)
    triton.wait_for_calls(1)
    for id in ("long", "long", "never sent"):
        agent.cancel(id)
    assert triton.calls[0].ended.wait(PATIENCE / 2)
    assert agent.speak(" here.", "kept").ending["type"] == "done"
    assert not [each for each in agent.unread if each["type"] != "chunk"]
    assert [call.text for call in triton.calls[1:]] == ["Still here."]
    assert agent.speak("Again.", "long").ending["type"] == "done"


def test_quirk_8_an_error_has_its_cause_and_no_done(agent, triton):
    assert agent.speak(voice={"mode": "id", "id": "nobody"}).ending == {
        "type": "error",
        "context_id": "a",
        "error": "No voice has the name or id 'nobody'",
        "status_code": 404,
        "error_code": "voice_not_found",
    }

    def fail_later(call):
        if chunk_index(call):
            raise InputError("no good")

    triton.before = fail_later
    reply = agent.speak(SEVERAL_CHUNKS)
    assert reply.audio and "no good" in reply.ending["error"] and "done" not in reply.ending


@pytest.mark.parametrize("style", ["tokens", "letters", "pipecat", "livekit"])
def test_quirk_9_each_clients_spacing_gives_the_same_words(agent, triton, style, unpaced):
    agent.speak(PRICED, "whole")
    whole = said(triton)
    triton.calls.clear()
    if style in ("tokens", "letters"):
        agent.send_tokens(PRICED, size=4 if style == "tokens" else 1)
    else:
        for sentence in PRICED.replace(". ", ".|").split("|"):
            agent.send(sentence + " " * (style == "livekit"), more=True, max_buffer_delay_ms=0)
    reply = agent.speak(" " * (style == "livekit"))
    assert said(triton) == whole and [word.strip() for word, *_ in reply.words] == PRICED.split()


def test_quirk_9_a_trailing_full_stop_ends_no_sentence(agent, triton):
    agent.send("The total for it is $12.", more=True)
    agent.speak(id="later")
    agent.speak("50 today.")
    assert "twelve dollars and fifty cents today." in " ".join(call.text for call in triton.calls)


@pytest.mark.parametrize("size", [3, 1_000])
def test_quirk_10_tags_are_honoured_or_stripped(agent, triton, size):
    text = (
        '<emotion value="happy" />Your name is <spell>Bob</spell>.<break time="1s" />'
        '<speed ratio="1.2" />Thank <volume ratio="0.8" />you.'
    )
    agent.send_tokens(text, size=size)
    reply = agent.speak("")
    assert said(triton) == "Your name is B, O, B. Thank you."
    assert [word.strip() for word, *_ in reply.words] == ["Your", "name", "is", "Bob.", "Thank", "you."]
    assert len(pcm(reply.audio)) / 8_000 == pytest.approx(sum(map(length, triton.calls)) + 1, abs=0.01)


def test_a_change_of_voice_keeps_the_times(agent, triton):
    reply = agent.speak("Good morning to you. [voice:ljspeech] And to you.")
    assert len({len(call.clip.samples) for call in triton.calls}) == len(triton.calls) == 2
    assert reply.words[4][:2] == ("And", pytest.approx(length(triton.calls[0]) + 0.15, abs=0.1))
