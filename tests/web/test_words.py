"""The page shows the words of a speech, and marks each while it is heard."""

import base64
import json

import pytest
from playwright.sync_api import expect

from tests.web.helpers import button, hold, speak, until

# The test says how much has been heard.
HEARING = """() => {
    window.now = 0;
    Object.defineProperty(BaseAudioContext.prototype, "currentTime", { get: () => now });
    AudioBufferSourceNode.prototype.start = AudioBufferSourceNode.prototype.stop = () => {};
}"""
PHONE = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
RATE = 24_000


def answer(page, text, *events):
    held = hold(page, "**/speech")
    speak(page, text)
    until(page, held.__len__)
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    held[0].fulfill(headers={"Content-Type": "text/event-stream", "X-Sample-Rate": str(RATE)}, body=body)


def audio(seconds):
    return {"type": "speech.audio.delta", "audio": base64.b64encode(bytes(round(2 * RATE * seconds))).decode()}


def words(texts, each):
    """Each is heard for the first half of its time."""
    timed = [{"text": text, "start": each * at, "end": each * (at + 0.5)} for at, text in enumerate(texts)]
    return {"type": "speech.audio.words", "words": timed}


def test_the_gateways_words_stay_text_and_keep_their_spacing(visit):
    page = visit()
    box = page.get_by_role("group", name="Words of the speech")
    expect(box).to_be_hidden()
    speak(page, "It costs $5 **million**, a<b &c. [pause:100ms] 我用Python写。[pause:100ms]好 吗？")
    expect(box).to_have_text("It costs $5 million, a<b &c.我用Python写。好 吗？")
    expect(box.locator("[aria-current]")).to_have_count(1)


def test_the_word_that_is_heard_is_marked_in_view_and_again_on_replay(visit):
    def hear(seconds):
        page.evaluate("seconds => { now += seconds; }", seconds)

    page = visit(context=PHONE)
    page.evaluate(HEARING)
    box, marked = page.locator("#words"), page.locator("#words [aria-current]")
    texts = ["<img src=x>", "o" * 80, *(f"word{number}" for number in range(2, 40))]
    answer(page, " ".join(texts), words(texts, 0.2), audio(8), {"type": "speech.audio.done"})
    expect(page.locator("#status")).to_have_text("Playing")
    hear(0.09)
    expect(marked).to_have_text(texts[0])
    hear(0.1)
    expect(marked).to_have_count(0)
    scrolled = page.evaluate("scrollY")
    hear(7.7)
    expect(marked).to_have_text("word39")
    outer, inner = box.bounding_box(), marked.bounding_box()
    assert box.evaluate("box => box.scrollTop") > 0
    assert inner["y"] + inner["height"] <= outer["y"] + outer["height"]
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == pytest.approx([scrolled, 320])

    button(page, "Stop").click()
    expect(marked).to_have_count(0)
    button(page, "Replay").click()
    hear(0.49)
    expect(marked).to_have_text("word2")

    answer(page, "Cut short", audio(1), words(["Cut"], 1))
    expect(page.get_by_role("alert")).to_contain_text("this speech is incomplete")
    expect(box).to_have_text("Cut")
    answer(page, "Fail", audio(1), {"type": "error", "error": {"message": "out of memory"}})
    expect(page.get_by_role("alert")).to_contain_text("out of memory. What arrived is kept")
