"""Tags, a request's lexicon and the warning about letters, through HTTP."""

from contextlib import closing
from string import ascii_letters
from urllib.parse import unquote

import numpy as np
import pytest

from f5serve.gateway.keys import Keys
from tests.gateway.helpers import (
    LINDA,
    LINDAS_WORDS,
    SEVERAL_CHUNKS,
    WORDS,
    as_key,
    inline,
    pcm,
    refusal,
    speak,
    upload,
)
from tests.support.tone_triton import ToneTriton, chunk_index


def in_order(triton):
    return sorted(triton.calls, key=chunk_index)


@pytest.mark.parametrize("stream", [False, True])
def test_a_pause_tag_is_silence(http, triton, stream):
    samples = pcm(speak(http, 'Wait for it. <break time="1.5s"/> Now then. [pause:1s]', stream=stream).content)
    sounding = np.flatnonzero(samples)
    assert [call.text for call in in_order(triton)] == ["Wait for it.", "Now then."]
    assert np.diff(sounding).max() / 24_000 == pytest.approx(1.5, abs=0.005)
    assert (len(samples) - sounding[-1]) / 24_000 == pytest.approx(1, abs=0.005)


def test_a_tag_changes_to_a_stored_voice_with_its_defaults_under_the_requests(http, triton):
    upload(http, "Linda B", LINDA, LINDAS_WORDS, steps=7, sway=0.5)
    text = "I begin. [voice:Linda B] She goes on. [voice:john] He ends."
    assert speak(http, text, sway=0, **inline(LINDA, f"{LINDAS_WORDS} Too")).status_code == 200
    heard = [(call.text, call.clip.transcript, call.options.steps, call.options.sway) for call in in_order(triton)]
    assert heard == [
        ("I begin.", f"{LINDAS_WORDS} Too", 16, 0),
        ("She goes on.", LINDAS_WORDS, 7, 0),
        ("He ends.", WORDS, 16, 0),
    ]


def test_a_tag_reaches_only_the_callers_voices_and_fails_before_any_audio(start, cleanup):
    triton = cleanup.enter_context(closing(ToneTriton()))
    http = start(triton.address, keys=Keys("ann:ann-secret, bob:bob-secret"))
    http.headers.update(as_key("ann-secret"))
    names = ["hers", upload(http, "hers").json()["id"]]
    assert all(speak(http, f"[voice:{name}] Hello.").status_code == 200 for name in names)
    http.headers.update(as_key("bob-secret"))
    triton.calls.clear()
    for name in names:
        assert name in refusal(speak(http, f"{SEVERAL_CHUNKS} [voice:{name}] Hello."), 404)
    assert not triton.calls


def test_a_requests_lexicon_is_its_own_and_dropped_letters_are_named(start, cleanup):
    triton = cleanup.enter_context(closing(ToneTriton(lexicon={"a": "one", "b": "two"}, alphabet=ascii_letters)))
    http = start(triton.address)
    own, usual = (speak(http, "Say a b α β", lexicon=lexicon) for lexicon in ({"b": "bee", "β": "beta"}, None))
    assert [call.text for call in triton.calls] == ["Say one bee α beta", "Say one two α β"]
    assert [unquote(each.headers["X-Dropped-Characters"]) for each in (own, usual)] == ["α", "α, β"]
    assert "X-Dropped-Characters" not in speak(http).headers
    assert "limit is 200" in refusal(speak(http, lexicon={"a": "b" * 201}), 400)
    assert "lexicon" in refusal(speak(http, lexicon="words.txt"), 400)


@pytest.mark.parametrize("speed", [0.5, 2])
def test_the_gateway_stretches_what_the_model_should_not(http, triton, speed):
    usual, changed = (len(speak(http, SEVERAL_CHUNKS, speed=each).content) for each in (1, speed))
    assert changed * speed == pytest.approx(usual, rel=0.03)
    assert all(0.5 < call.options.speed < 2 for call in triton.calls)
