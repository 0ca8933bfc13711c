"""A voice's options, and voices that change behind the page's back."""

import re

from playwright.sync_api import expect

from tests.web.helpers import CLIP, WORDS, button, choose, come_back, edit, field, own_voice, save, speak


def test_a_voices_defaults_are_shown_saved_removed_and_used(visit, triton):
    page = visit()
    speed, steps, language = (page.get_by_label(f"Default {name}") for name in ("speed", "steps", "language"))
    field(page, "Transcript").fill(WORDS)
    choose(page, CLIP)
    page.get_by_text("This voice’s defaults").click()
    speed.fill("1.25")
    language.fill("de")
    page.get_by_label("Default sway").fill("0")
    save(page, "Ann")
    expect(page.locator("#speed")).to_have_attribute("placeholder", "1.25")

    address = f"{page.url}v1/audio/voices/Ann"
    page.request.put(address, multipart={"steps": "9"})
    edit(page)
    assert [each.input_value() for each in (speed, steps, language)] == ["1.25", "9", "de"]
    page.get_by_label("Default cfg strength").fill("99")
    button(page, "Save voice").click()
    expect(page.get_by_role("alert")).to_contain_text("cfg_strength must be a number")
    page.get_by_label("Default cfg strength").fill("")
    speed.fill("")
    steps.fill("7")
    button(page, "Save voice").click()
    expect(page.locator("#clone-note")).to_contain_text("Saved")
    assert page.request.get(address).json()["options"] == {"steps": 7, "language": "de", "sway": 0}
    speak(page, "Hello.")
    expect(page.locator("#first-audio")).to_contain_text("ms")
    assert triton.calls[0].options.steps == 7


def test_deleting_the_edited_voice_clears_the_form_unless_it_has_changes(visit):
    page = visit()
    page.on("dialog", lambda dialog: dialog.accept())
    own_voice(page, "Ann")
    edit(page)
    button(page, "Delete voice").click()
    expect(page.locator("#clone-title")).to_have_text("Clone a voice")
    expect(field(page, "Name")).to_have_value("")
    expect(page.get_by_role("radio", name="Ann")).to_have_count(0)

    address = own_voice(page, "Bea")
    edit(page)
    corrected = WORDS.replace("river", "water")
    field(page, "Transcript").fill(corrected)
    page.request.delete(address)
    button(page, "Save voice").click()
    expect(page.get_by_role("alert")).to_contain_text("“Bea” no longer exists")
    expect(page.get_by_role("radio", name="Bea")).to_have_count(0)
    save(page, "Bea")
    assert page.request.get(address).json()["transcript"].strip() == corrected


def test_a_voice_that_was_deleted_elsewhere_leaves_the_list_and_is_called_by_name(visit):
    page = visit()
    page.on("dialog", lambda dialog: dialog.accept())
    for name, control in {"Ann": "Speak", "Bea": "Edit voice", "Cat": "Delete voice", "Dot": None}.items():
        page.request.delete(own_voice(page, name))
        if control:
            button(page, control).click()
        else:
            come_back(page)
        expect(page.get_by_text(f"The voice “{name}” no longer exists")).to_be_visible()
        expect(page.get_by_role("radio")).to_have_count(2)
        expect(page.get_by_role("radio", name="john")).to_be_checked()
        assert not re.search("voice_[0-9a-f]", page.locator("main").inner_text())


def test_an_error_about_a_damaged_voice_gives_its_name(visit, tmp_path):
    page = visit()
    own_voice(page, "Ann")
    next(tmp_path.glob("voices/*/voice_*.zip")).write_text("damaged")
    speak(page, "Hello.")
    expect(page.get_by_role("alert")).to_contain_text("Ann cannot be read")
