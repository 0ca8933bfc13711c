"""The page offers what the chosen model takes."""

from contextlib import closing

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from f5serve.cli.main import app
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


def store_with_model(folder, name, model):
    words = "voices", "add", name, str(CLIP), "--transcript=Some words.", f"--route={model}", f"--voices-dir={folder}"
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 0, result.output


def test_no_model_stands_in_for_a_voices_missing_one_until_it_is_chosen(visit, triton, new, tmp_path):
    store_with_model(tmp_path / "voices", "lost", "nope")
    store_with_model(tmp_path / "voices", "upper", "NEW")
    page = visit(routes={"new": new.address, "NEW": new.address})
    page.get_by_role("radio", name="lost").check()
    expect(page.locator("#model :checked")).to_have_text("nope (missing)")
    expect(page.locator("#curl")).to_contain_text('"model": "nope"')
    speak(page, "Hello.")
    expect(page.get_by_text("'nope' is none of this gateway's")).to_be_visible()
    assert not triton.calls and not new.calls
    page.locator("#model").select_option("new")
    speak(page, "Hello.")
    new.wait_for_calls(1)
    page.get_by_role("radio", name="upper").check()
    expect(page.locator("#model")).to_have_value("NEW")
    expect(page.locator("#model option")).to_have_text(["f5-tts", "new", "NEW"])


def test_a_lone_model_speaks_a_voice_that_names_another(visit, triton, tmp_path):
    store_with_model(tmp_path / "voices", "lost", "nope")
    page = visit()
    page.get_by_role("radio", name="lost").check()
    expect(page.locator("#curl")).to_contain_text('"model": "f5-tts"')
    speak(page, "Hello.")
    triton.wait_for_calls(1)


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
