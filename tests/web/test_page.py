import os
import re
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from f5serve.core.errors import InputError
from f5serve.gateway.keys import Keys
from tests.support.gateway import fake_torch
from tests.support.programs import program, run
from tests.support.servers import PATIENCE, wait_for
from tests.support.tone_triton import ToneTriton, chunk_index, length
from tests.web.helpers import CLIP, LONG, WORDS, button, choose, field, hold_later_chunks, save, speak

MARKUP = """<img src=x onerror="throw 1"> it's $HOME "é" 好"""
COUNT_PLAYED = """() => {
    const start = AudioBufferSourceNode.prototype.start;
    window.played = 0;
    AudioBufferSourceNode.prototype.start = function (when) {
        window.played += this.buffer.duration;
        window.rates = [this.buffer.sampleRate, this.context.sampleRate];
        start.call(this, when);
    };
}"""


def inked(page):
    """The share of the waveform's pixels that are drawn on."""
    return page.get_by_role("img", name="Waveform").evaluate(
        """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
            .filter((value, index) => index % 4 == 3 && value).length / canvas.width / canvas.height"""
    )


def test_speech_plays_before_the_rest_is_made_and_downloads_whole(visit, triton):
    release = hold_later_chunks(triton)
    page = visit()
    page.evaluate(COUNT_PLAYED)
    assert inked(page) < 0.05
    page.get_by_label("Seed", exact=True).fill("7")
    speak(page, LONG)
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"^\d+ ms$"))
    expect(page.locator("#seed-used")).to_have_text("7")
    assert page.evaluate("played") > 0
    assert inked(page) > 0.2
    expect(button(page, "Download")).to_be_disabled()

    release.set()
    with page.expect_download() as download:
        button(page, "Download").click()
    samples, rate = soundfile.read(download.value.path())
    assert (download.value.suggested_filename, rate, len(triton.calls) > 1) == ("speech.wav", 24_000, True)
    assert len(samples) / rate == pytest.approx(sum(map(length, triton.calls)), abs=1)
    assert len(samples) / rate == pytest.approx(page.evaluate("played"), abs=0.01)
    assert np.abs(np.fft.rfft(samples[:rate])).argmax() == 440


def test_each_model_shows_its_own_defaults_and_is_played_and_saved_at_its_own_rate(visit):
    with closing(ToneTriton(sample_rate=32_000, hop_length=640, steps=10, cfg_strength=0.7)) as other:
        page = visit(routes={"other": other.address})
        page.evaluate(COUNT_PLAYED)
        for model, rate, steps, guidance in [("other", 32_000, "10", "0.7"), ("f5-tts", 24_000, "16", "2")]:
            page.get_by_label("Model").select_option(model)
            expect(page.get_by_label("Steps")).to_have_attribute("placeholder", steps)
            expect(page.get_by_label("Cfg strength")).to_have_attribute("placeholder", guidance)
            page.evaluate("played = 0")
            speak(page, "Hello, friend.")  # one second
            page.wait_for_function("() => played > 0")
            with page.expect_download() as download:
                button(page, "Download").click()
            samples, saved_rate = soundfile.read(download.value.path())
            assert [saved_rate, *page.evaluate("rates")] == [rate] * 3
            assert [len(samples) / rate, page.evaluate("played")] == pytest.approx([1, 1], abs=0.01)
            assert np.abs(np.fft.rfft(samples[:rate])).argmax() == 440
            expect(page.locator("#length")).to_have_text("1.0 s")


def test_a_model_that_starts_after_the_page_is_played_at_the_rate_of_its_reply(visit, triton):
    triton.close()
    page = visit(prepare=lambda page: page.clock.install())
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    page.evaluate(COUNT_PLAYED)
    expect(page.get_by_label("Steps")).to_have_attribute("placeholder", "default")
    with closing(ToneTriton(triton.port, sample_rate=32_000, steps=10)):
        wait_for(lambda: page.request.get(f"{page.url}ready").ok, "Triton")
        speak(page, "Hello there.")
        expect(page.locator("#first-audio")).to_contain_text("ms")
        assert page.evaluate("rates") == [32_000, 32_000]
        page.clock.resume()
        expect(page.get_by_label("Steps")).to_have_attribute("placeholder", "10")


def test_stop_cancels_the_work_and_keeps_what_was_heard(visit, triton):
    hold_later_chunks(triton)
    page = visit()
    speak(page, LONG)
    expect(page.locator("#first-audio")).to_contain_text("ms")
    triton.wait_for_calls(2)
    button(page, "Stop").click()
    expect(page.locator("#status")).to_have_text("Stopped")
    assert all(call.ended.wait(PATIENCE) for call in triton.calls)
    expect(button(page, "Replay")).to_be_enabled()


def test_errors_are_shown_in_words(visit, triton):
    page = visit()
    alert = page.get_by_role("alert")
    page.get_by_label("Steps").fill("500")
    speak(page, "Hello.")
    expect(alert).to_contain_text(re.compile("steps.*128"))

    def fail_later_chunks(call):
        if chunk_index(call):
            heard.wait(PATIENCE)
            raise InputError("scripted")

    heard, triton.before = threading.Event(), fail_later_chunks
    page.get_by_label("Steps").fill("")
    speak(page, LONG)
    expect(page.locator("#first-audio")).to_contain_text("ms")
    heard.set()
    expect(alert).to_contain_text("this speech is incomplete")

    page.context.set_offline(True)
    speak(page, "Hello.")
    expect(alert).to_contain_text("The server cannot be reached")


def test_a_dropped_clip_is_transcribed_corrected_saved_and_used(visit, triton):
    page = visit(asr_model="openai/whisper-tiny")
    files = page.evaluate_handle(
        """bytes => {
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(bytes)], "me.wav"));
            return files;
        }""",
        list(CLIP.read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": files})
    expect(field(page, "Transcript")).to_have_value(re.compile("along the river"), timeout=2000 * PATIENCE)
    corrected = WORDS.replace("river", "water")
    field(page, "Transcript").fill(corrected)
    save(page, "Linda")
    speak(page, "Hello.")
    expect(page.locator("#status")).to_have_text("Done")
    assert triton.calls[0].clip.transcript.strip() == corrected


def test_a_recording_becomes_a_voice(visit):
    page = visit(context={"permissions": ["microphone"]})
    field(page, "Transcript").fill(WORDS)
    button(page, "Record").click()
    expect(button(page, "Stop recording")).to_be_visible()
    page.wait_for_timeout(4000)  # the microphone plays a clip of about this length
    button(page, "Stop recording").click()
    expect(page.get_by_label("The reference clip")).to_be_visible()
    save(page, "Recorded")
    assert page.request.get(f"{page.url}v1/audio/voices/Recorded").json()["seconds"] > 1


def test_without_whisper_or_with_a_bad_file_the_page_says_what_to_do(visit, tmp_path, monkeypatch):
    fake_torch(monkeypatch, tmp_path)
    page = visit()
    choose(page, CLIP)
    expect(page.locator("#clone-note")).to_contain_text("Type what the clip says")
    choose(page, {"name": "notes.wav", "mimeType": "audio/wav", "buffer": b"not audio"})
    expect(page.get_by_role("alert")).to_contain_text("audio")


def test_a_voice_named_in_markup_stays_text_and_is_edited_and_deleted(visit):
    page = visit()
    expect(button(page, "Delete voice")).to_be_hidden()  # the bundled ones
    field(page, "Transcript").fill(WORDS)
    choose(page, CLIP)
    save(page, MARKUP)
    assert page.locator("main img").count() == 0

    button(page, "Edit voice").click()
    expect(field(page, "Transcript")).to_have_value(WORDS)
    field(page, "Transcript").fill(WORDS.replace("Today", "<b>Now</b>"))
    button(page, "Save voice").click()
    expect(page.locator("#chosen-transcript")).to_contain_text("<b>Now</b>")

    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete voice").click()
    expect(page.get_by_role("radio")).to_have_count(2)


def test_a_key_is_asked_for_and_the_samples_repeat_the_call_without_showing_it(visit, triton, tmp_path):
    def calls():
        return [(call.text, len(call.clip.samples), call.options.steps, call.options.speed) for call in triton.calls]

    program("curl")
    page = visit(keys=Keys("open-sesame"))
    key = page.get_by_label("This server needs an API key")
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    key.fill("open-sesame")
    key.press("Enter")
    page.get_by_role("radio", name="ljspeech").check()
    page.get_by_label("Steps").fill("7")
    page.get_by_label("Speed").fill("1.5")
    speak(page, """It's "$HOME", a back\\slash\nand `date`.""")
    expect(page.locator("#status")).to_have_text("Done")
    said = calls()
    assert said[0][2:] == (7, 1.5)

    for sample, interpreter in (("#curl", "sh"), ("#python", sys.executable)):
        code = page.locator(sample).text_content()
        assert "open-sesame" not in code
        triton.calls.clear()
        run(interpreter, "-c", code, cwd=tmp_path, env=os.environ | {"OPENAI_API_KEY": "open-sesame"})
        assert calls() == said
        assert soundfile.info(tmp_path / "speech.mp3").duration > 1
        (tmp_path / "speech.mp3").unlink()


def test_it_works_by_keyboard_alone(visit, triton):
    hold_later_chunks(triton)
    page = visit()
    reached = []
    for _ in range(18):
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.id || document.activeElement.name"))
    wanted = ["voice", "text", "speed", "speak", "record", "choose", "transcript", "name", "save"]
    assert [name for name in reached if name in wanted] == wanted

    page.get_by_role("radio", name="john").press("ArrowRight")
    expect(page.get_by_role("radio", name="ljspeech")).to_be_checked()
    page.keyboard.press("Tab")
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(LONG)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#first-audio")).to_contain_text("ms")
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped")


def test_it_fits_a_phone(visit):
    page = visit(context={"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True})
    field(page, "Text").fill("Hello " + "o" * 80)
    button(page, "Speak").tap()
    expect(page.locator("#first-audio")).to_contain_text("ms")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    boxes = [each.bounding_box() for each in page.get_by_role("button").all()]
    assert min(box["height"] for box in boxes) >= 24
