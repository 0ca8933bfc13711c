"""The page offers what the chosen model takes."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.gateway import fake_torch
from tests.support.texts import INSTRUCTED
from tests.support.tone_triton import ToneTriton
from tests.web.helpers import CLIP, button, choose, edit, field, own_voice, save, speak

MARKUP = "Say <b>'it'</b> softly."


@pytest.fixture
def new():
    with closing(ToneTriton(**INSTRUCTED.describe())) as scripted:
        yield scripted


def test_only_the_chosen_models_options_are_shown_and_sent(visit, triton, new):
    page = visit(routes={"new": new.address})
    expect(page.locator("#instructions")).to_be_hidden()
    page.locator("#sway").fill("0.5")
    page.locator("#model").select_option("new")
    field(page, "Instructions").fill(MARKUP)
    expect(page.locator("#sway")).to_be_hidden()
    expect(page.locator("#python")).to_contain_text(f'instructions="{MARKUP}"')
    speak(page, "Hello.")
    new.wait_for_calls(1)
    assert (new.calls[0].options.sway, new.calls[0].options.instructions) == (None, MARKUP)

    page.locator("#model").select_option("f5-tts")
    expect(page.locator("#curl")).to_contain_text('"sway": 0.5')
    expect(page.locator("#curl")).not_to_contain_text("instructions")


def test_a_voices_model_is_saved_chosen_with_it_and_removed(visit, triton, new):
    page = visit(routes={"new": new.address})
    address = own_voice(page, "Ann")
    edit(page)
    page.get_by_label("Default model").select_option("new")
    button(page, "Save voice").click()
    expect(page.locator("#model")).to_have_value("new")
    assert page.request.get(address).json()["model"] == "new"
    page.get_by_role("radio", name="john").check()
    expect(page.locator("#model")).to_have_value("f5-tts")
    page.get_by_role("radio", name="Ann").check()
    expect(page.locator("#instructions")).to_be_visible()
    speak(page, "Hello.")
    new.wait_for_calls(1)

    edit(page)
    expect(page.get_by_label("Default model")).to_have_value("new")
    page.get_by_label("Default model").select_option("")
    button(page, "Save voice").click()
    expect(page.locator("#model")).to_have_value("f5-tts")
    assert page.request.get(address).json()["model"] is None and not triton.calls


class TestWithoutF5:
    @pytest.fixture
    def triton(self, new):
        return new

    def test_a_voice_needs_no_transcript_and_keeps_a_default_that_is_not_shown(self, visit, new, tmp_path, monkeypatch):
        fake_torch(monkeypatch, tmp_path)
        page = visit()
        expect(page.locator("#instructions")).to_be_visible()
        choose(page, CLIP)
        expect(page.locator("#clone-note")).to_contain_text("or leave it blank")
        save(page, "Bare")
        expect(page.locator("#no-transcript")).to_be_visible()

        address = own_voice(page, "Ann", sway="0.5")
        edit(page)
        field(page, "Default instructions").fill(MARKUP)
        expect(page.locator("#default-sway")).to_be_hidden()
        field(page, "Transcript").fill("")
        button(page, "Save voice").click()
        expect(page.locator("#instructions")).to_have_attribute("placeholder", MARKUP)
        stored = page.request.get(address).json()
        assert (stored["transcript"], stored["options"]) == ("", {"sway": 0.5, "instructions": MARKUP})
        speak(page, "Hello.")
        new.wait_for_calls(1)
        assert (new.calls[0].clip.transcript, new.calls[0].options.instructions) == ("", MARKUP)
