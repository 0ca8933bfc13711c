"""Nothing that the user typed, recorded or heard is dropped unasked."""

from playwright.sync_api import expect

from f5serve.demo import clip
from tests.web.helpers import CLIP, VOICES, WORDS, button, choose, edit, field, hold, own_voice, speak, until

OTHER = clip("john")[0]


def test_a_new_clip_replaces_whispers_draft_but_never_the_users_words(visit):
    page = visit()
    drafts = hold(page, "**/transcriptions")
    transcript = field(page, "Transcript")

    def whisper_writes(text):
        until(page, lambda: drafts)
        drafts.pop().fulfill(json={"text": text})
        expect(page.locator("#clone-note")).to_contain_text("correct the transcript")

    choose(page, CLIP)
    whisper_writes("First draft.")
    expect(transcript).to_have_value("First draft.")
    choose(page, OTHER)
    expect(transcript).to_have_value("")
    transcript.fill("My words.")
    whisper_writes("Second draft.")
    choose(page, CLIP)
    expect(page.locator("#clone-note")).to_contain_text("Your transcript is kept")
    expect(transcript).to_have_value("My words.")

    page.get_by_label("Take").select_option(index=0)
    expect(page.locator("#clip-name")).to_have_text(CLIP.name)
    expect(transcript).to_have_value("My words.")
    button(page, "Use Whisper’s draft").click()
    expect(transcript).to_have_value("First draft.")


def test_edit_asks_first_and_clear_can_be_undone(visit):
    page = visit()
    own_voice(page, "Ann")
    field(page, "Transcript").fill("My words.")
    choose(page, OTHER)
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    button(page, "Edit voice").click()
    until(page, lambda: asked)
    assert "not saved" in asked[0]

    button(page, "Clear").click()
    expect(field(page, "Transcript")).to_have_value("")
    button(page, "Undo").click()
    expect(field(page, "Transcript")).to_have_value("My words.")
    expect(page.locator("#clip-name")).to_have_text(OTHER.name)

    page.once("dialog", lambda dialog: dialog.accept())
    edit(page)
    choose(page, OTHER)
    expect(page.locator("#clone-note")).to_contain_text("Your transcript is kept")
    expect(field(page, "Transcript")).to_have_value(WORDS)


def test_what_is_typed_during_a_slow_save_stays_and_is_saved_next(visit):
    page = visit()
    saves = []
    page.route(f"**/{VOICES}", lambda route: saves.append(route), times=1)
    field(page, "Transcript").fill(WORDS)
    field(page, "Name").fill("Ann")
    choose(page, CLIP)
    expect(page.locator("#clip-name")).to_have_text(CLIP.name)
    button(page, "Save voice").click()
    until(page, lambda: saves)
    field(page, "Transcript").fill(WORDS.replace("river", "water"))
    saves[0].continue_()
    expect(page.locator("#clone-note")).to_contain_text("not saved yet")
    button(page, "Save voice").click()
    expect(page.locator("#chosen-transcript")).to_contain_text("water")


def test_the_last_speech_outlasts_a_request_that_fails_or_is_stopped(visit):
    def downloaded():
        with page.expect_download() as download:
            button(page, "Download").click()
        return download.value.path().read_bytes()

    page = visit()
    page.locator("#seed").fill("7")
    speak(page, "Hello.")
    heard = downloaded()
    page.locator("#steps").fill("500")
    speak(page, "Something else.")
    expect(page.get_by_role("alert")).to_contain_text("steps")
    hold(page, "**/speech")
    button(page, "Speak").click()
    button(page, "Stop").click()
    expect(page.locator("#seed-used")).to_have_text("7")
    assert downloaded() == heard


def test_a_reload_keeps_the_speak_form_and_asks_about_an_unsaved_voice(visit):
    page = visit()
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.get_by_role("radio", name="ljspeech").check()
    field(page, "Text").fill("A long story.")
    page.reload()
    expect(page.get_by_role("radio", name="ljspeech")).to_be_checked()
    expect(field(page, "Text")).to_have_value("A long story.")
    assert asked == []
    field(page, "Transcript").press("a")
    page.reload()
    assert asked == ["beforeunload"]
