"""A request that goes silent, or is answered by something else, ends in words. The page's clock is the test's."""

from playwright.sync_api import expect

from tests.web.helpers import (
    CLIP,
    LONG,
    VOICES,
    WORDS,
    button,
    choose,
    field,
    hold,
    hold_later_chunks,
    own_voice,
    speak,
    until,
)

# Answered within the page, so that a jump of the clock never finds a check under way.
CHECKS = """
    const send = fetch;
    window.checks = "answered";
    window.fetch = (path, options) => path !== "ready" ? send(path, options) : new Promise((resolve, reject) => {
        if (checks === "answered") resolve({ ok: true });
        if (checks === "refused") reject(new TypeError());
        options.signal.onabort = reject;
    });
"""
# A stream's first audio gets through, and the rest only with its end, as each piece would start the silence again.
# It is heard at once.
ONE_PIECE = r"""() => {
    AudioBufferSourceNode.prototype.start = function () { queueMicrotask(this.onended); };
    const read = ReadableStreamDefaultReader.prototype.read;
    ReadableStreamDefaultReader.prototype.read = async function () {
        let text = "";
        for (let got = await read.call(this); !got.done; got = await read.call(this)) {
            text += new TextDecoder().decode(got.value);
            if (!this.begun && /speech.audio.delta.*\n/.test(text)) break;
        }
        this.begun = true;
        return { value: new TextEncoder().encode(text), done: !text };
    };
}"""


def stopped_clock(page):
    page.add_init_script(CHECKS)
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def test_speech_from_a_slow_server_is_waited_for_and_from_a_frozen_one_is_given_up(visit, triton):
    def speak_until_it_stalls():
        speak(page, LONG)
        expect(page.locator("#first-audio")).to_contain_text("ms")
        page.clock.fast_forward("00:31")
        expect(alert).to_contain_text("Still waiting")
        expect(page.locator("#status")).to_have_text("Delayed")

    page = visit(prepare=stopped_clock)
    alert = page.get_by_role("alert")
    page.evaluate(ONE_PIECE)
    release = hold_later_chunks(triton)
    speak_until_it_stalls()
    release.set()
    expect(page.locator("#status")).to_have_text("Done")
    expect(alert).to_have_count(0)

    release.clear()
    speak_until_it_stalls()
    page.clock.fast_forward("05:00")
    expect(alert).to_contain_text("nothing for 5 minutes")

    page.evaluate("checks = 'ignored'")
    speak_until_it_stalls()
    page.clock.fast_forward("00:11")
    expect(alert).to_contain_text("The server has stopped answering. What arrived is kept")
    expect(page.locator("#server")).to_have_text("Not answering")
    expect(button(page, "Download")).to_be_enabled()


def test_every_other_request_has_a_limit(visit):
    def gives_up(seconds, words):
        until(page, lambda: held)
        page.clock.fast_forward(16_000)
        expect(page.get_by_role("alert").filter(has_text="Still waiting")).to_be_visible()
        page.clock.fast_forward(seconds * 1000)
        expect(page.get_by_role("alert").filter(has_text=words).first).to_be_visible()
        expect(page.get_by_text("Still waiting")).to_have_count(0)
        held.clear()

    page = visit(prepare=stopped_clock)
    page.on("dialog", lambda dialog: dialog.accept())
    own_voice(page, "Ann")
    held = hold(page, "**/v1/**")
    for control in ("Edit voice", "Delete voice"):
        button(page, control).click()
        gives_up(30, "nothing for 30 seconds")
    choose(page, CLIP)
    gives_up(660, "nothing for 11 minutes")
    field(page, "Transcript").fill(WORDS)
    field(page, "Name").fill("Bea")
    button(page, "Save voice").click()
    gives_up(660, "may not have been saved")
    expect(button(page, "Save voice")).to_be_enabled()
    expect(field(page, "Transcript")).to_have_value(WORDS)

    page.reload()
    expect(page.locator("#server")).to_have_text("Ready")
    page.evaluate("checks = 'refused'")
    gives_up(30, "nothing for 30 seconds")
    page.unroute("**/v1/**")
    page.evaluate("checks = 'answered'")
    page.clock.fast_forward("00:06")
    expect(page.get_by_role("radio", name="Ann")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_proxys_answers_are_put_in_words(visit):
    page = visit()
    own_voice(page, "Ann")
    for pattern, control, status, kind, words in [
        ("**/speech", "Speak", 504, "text/html", "A proxy gave up"),
        ("**/speech", "Speak", 200, "text/html", "sign-in page"),
        ("**/speech", "Speak", 200, "audio/pcm", "sent no audio"),
        (f"**/{VOICES}/*", "Edit voice", 200, "text/plain", "did not come from f5serve"),
    ]:
        held = hold(page, pattern)
        button(page, control).click()
        until(page, held.__len__)
        held[0].fulfill(status=status, content_type=kind, body="")
        expect(page.get_by_role("alert").filter(has_text=words)).to_be_visible()
