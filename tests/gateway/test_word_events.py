"""Word times on the speech API."""

import base64

import pytest

from tests.gateway.helpers import events, speak
from tests.support.tone_triton import chunk_index, length


def test_events_time_each_word_as_written_from_the_start_of_the_audio(http, triton):
    text = "Your total is $12.50. [pause:2s] Thank you, and goodbye."
    found = events(speak(http, text, stream_format="sse", timestamps=True, seed=1).content)
    words = [word for each in found if each["type"] == "speech.audio.words" for word in each["words"]]
    audio = b"".join(base64.b64decode(each["audio"]) for each in found if each["type"] == "speech.audio.delta")
    assert [word["text"] for word in words] == text.replace("[pause:2s]", "").split()
    last = max(triton.calls, key=chunk_index)
    assert words[4]["start"] == pytest.approx(len(audio) / 48_000 - length(last), abs=0.1)
    assert (found[0]["type"], found[-1]["type"]) == ("speech.audio.delta", "speech.audio.done")
    assert audio == speak(http, text, seed=1).content


def test_word_events_come_only_when_asked_for_and_only_with_sse(http):
    assert b"speech.audio.words" not in speak(http, stream_format="sse").content
    assert speak(http, timestamps=True).headers["x-ignored-fields"] == "timestamps"
