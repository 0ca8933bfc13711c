"""One recording at a time, visibly on or off."""

import pytest
from playwright.sync_api import expect

from tests.web.helpers import CLIP, VOICES, WORDS, button, choose, field, hold, until

# The microphone opens only when a test calls `allow()`, and a recording counts as begun once it has sound.
SLOW_MICROPHONE = """
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    const waiting = [];
    window.streams = [];
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        const stream = await new Promise((resolve) => waiting.push(() => resolve(open(wanted))));
        streams.push(stream);
        return stream;
    };
    window.allow = () => waiting.splice(0).map((go) => go()).length;
    window.live = () => streams.filter((stream) => stream.active).length;
    const start = MediaRecorder.prototype.start;
    MediaRecorder.prototype.start = function () {
        window.begun = new Promise((resolve) => this.addEventListener("start", () => resolve()));
        start.call(this);
    };
"""


@pytest.fixture
def page(visit):
    page = visit(context={"permissions": ["microphone"]}, prepare=lambda page: page.add_init_script(SLOW_MICROPHONE))
    field(page, "Transcript").fill(WORDS)
    return page


def record(page):
    button(page, "Record").click()
    page.evaluate("allow()")
    expect(button(page, "Stop recording")).to_be_visible()
    page.evaluate("begun")
    page.wait_for_timeout(300)  # for some sound


def assert_off(page):
    expect(button(page, "Record")).to_be_visible()
    expect(page.locator("#microphone")).to_be_empty()
    assert page.evaluate("live()") == 0


def test_a_slow_microphone_is_opened_once_and_can_be_given_up(page):
    button(page, "Record").dblclick()
    button(page, "Record").click()
    expect(page.locator("#microphone")).to_contain_text("Opening")
    assert page.evaluate("allow()") == 1
    button(page, "Stop recording").dblclick()
    assert_off(page)

    button(page, "Record").click()
    button(page, "Clear").click()
    page.evaluate("allow()")
    until(page, lambda: page.evaluate("streams.length") == 2)
    assert_off(page)
    expect(page.get_by_label("The reference clip")).to_be_hidden()

    page.clock.install()
    button(page, "Record").click()
    page.clock.fast_forward("01:01")
    expect(page.get_by_role("alert")).to_contain_text("The microphone did not open")
    assert_off(page)


def test_clear_a_file_and_save_each_end_the_recording_and_lose_no_take(page):
    record(page)
    button(page, "Clear").click()
    assert_off(page)
    expect(page.get_by_label("The reference clip")).to_be_hidden()
    button(page, "Undo").click()

    record(page)
    choose(page, CLIP)
    expect(page.locator("#clip-name")).to_have_text(CLIP.name)
    assert_off(page)

    saves = hold(page, f"**/{VOICES}")
    field(page, "Name").fill("Ann")
    record(page)
    button(page, "Save voice").click()
    until(page, lambda: saves)
    assert_off(page)
    expect(page.locator("#takes option")).to_have_text(["Recording", "Recording (2)", CLIP.name, "Recording (3)"])
    expect(page.locator("#clip-name")).to_have_text("Recording (3)")
    expect(field(page, "Transcript")).to_have_value(WORDS)
