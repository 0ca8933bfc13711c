"""On a small screen, what the page has to say is in view."""

from playwright.sync_api import expect

from tests.web.helpers import CLIP, WORDS, button, choose, field, save, store

PHONE = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
WHOLE = 0.99


def test_errors_and_the_real_cause_of_a_failed_draft_come_into_view(visit):
    page = visit(context=PHONE, asr_model="/no/such/whisper")
    page.locator("#steps").fill("500")
    page.locator("#steps").press("Enter")
    expect(page.locator("#speak-error")).to_be_in_viewport(ratio=WHOLE)

    choose(page, CLIP)
    note = page.locator("#clone-note")
    expect(note).to_contain_text("/no/such/whisper could not be loaded: there is no such folder")
    expect(note).not_to_contain_text("extra")
    expect(note).to_be_in_viewport(ratio=WHOLE)

    field(page, "Transcript").fill(WORDS * 20)
    field(page, "Name").fill("Ann")
    page.evaluate("scrollTo(0, 0); document.getElementById('clone-form').requestSubmit()")
    expect(page.locator("#clone-error")).to_be_in_viewport(ratio=WHOLE)


def test_a_voice_that_is_saved_among_many_is_in_view_with_its_message(visit):
    page = visit(context=PHONE)
    for number in range(16):
        store(page, f"Narrator {number}")
    page.reload()
    field(page, "Transcript").fill(WORDS)
    choose(page, CLIP)
    save(page, "Zoe")
    expect(page.get_by_role("radio")).to_have_count(19)
    chosen = page.get_by_role("radio", name="Zoe")
    expect(chosen).to_be_in_viewport(ratio=WHOLE)
    expect(page.locator("#voice-note")).to_have_text("Saved “Zoe”.")
    expect(page.locator("#voice-note")).to_be_in_viewport(ratio=WHOLE)

    button(page, "Edit voice").tap()
    expect(field(page, "Transcript")).to_be_in_viewport(ratio=WHOLE)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
