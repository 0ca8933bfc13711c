"""When a context's text may wait no longer, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from f5serve.gateway.cartesia.transcript import IDLE_SECONDS, Transcript
from f5serve.text.feed import Signal


def taken(timeline, delay, *, ahead=0.0):
    """`timeline` has texts, and the seconds that pass between them. In the result, | is a cut and $ the end."""

    async def run():
        clock, parts = SimpleNamespace(now=100.0), []
        transcript = Transcript(lambda: ahead, lambda: clock.now)
        for event in timeline:
            if isinstance(event, str):
                transcript.add(event, delay)
            else:
                clock.now += event
                waiting = asyncio.ensure_future(transcript.wait())
                await asyncio.sleep(0)
                waiting.result() if waiting.done() else waiting.cancel()
            parts += transcript.take()
        return "".join({Signal.CUT: "|", Signal.END: "$"}.get(part, part) for part in parts)

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("timeline", "delay", "expected"),
    [
        (["One.", "Two"], 0, "One.|Two|"),
        (["Let me", 2.9], 3, "Let me"),
        (["Let me", 3.1, 5], 3, "Let me|"),
        (["Let me ", 0.06], 0.05, "Let me |"),
        (["Let m", 0.2], 0.05, "Let m"),
        (["Let m", 0.3], 0.05, "Let m|"),
        (["Let m", 0.1, "e", 0.1, " see", 0.01, " it"], 0.05, "Let me |see it"),
        (["It is $12.", 0.1, "50", 0.1, " mill", 0.1, "ion or"], 0.05, "It is $12.50 million |or"),
        (["It is 5 ", 0.2], 0.05, "It is 5 "),
        (["One", 0.6, " two", 0.2, " th", 0.21, "ree four", 0.2, " five"], 1, "One two three |four five"),
        (["今天", 0.1], 0.05, "今天|"),
    ],
)
def test_text_is_cut_after_its_delay_and_between_words_if_they_are_still_coming(timeline, delay, expected):
    assert taken(timeline, delay) == expected


def test_nothing_is_cut_short_while_the_listener_has_audio_to_play():
    assert taken(["Let me ", 2, "see "], 0.1, ahead=3) == "Let me see "
    assert taken(["Let me ", 2], 0.1, ahead=0.9) == "Let me |"


def test_a_context_that_has_no_more_text_for_too_long_is_ended():
    assert taken(["Hi", 1, IDLE_SECONDS - 2], 0.5) == "Hi|"
    assert taken(["Hi", 1, IDLE_SECONDS], 0.5) == "Hi|$"
