"""What a user does on the page, and what happens behind their back."""

import threading

from playwright.sync_api import expect

from f5serve.demo import clip
from tests.support.tone_triton import chunk_index

VOICES = "v1/audio/voices"
CLIP, WORDS = clip("ljspeech")
LONG = "We will walk along the river, and then we will rest for a while under the trees. " * 4


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def speak(page, text):
    field(page, "Text").fill(text)
    button(page, "Speak").click()


def choose(page, file):
    with page.expect_file_chooser() as chooser:
        button(page, "Choose a file").click()
    chooser.value.set_files(file)


def save(page, name):
    field(page, "Name").fill(name)
    button(page, "Save voice").click()
    expect(page.get_by_role("radio", name=name)).to_be_checked()


def hold_later_chunks(triton):
    release = threading.Event()

    def hold(call):
        while chunk_index(call) and not (release.wait(0.02) or call.ended.is_set()):
            pass

    triton.before = hold
    return release


def store(page, name, **options):
    """Makes a voice as another program would, and gives its address."""
    audio = {"name": "clip.wav", "mimeType": "audio/wav", "buffer": CLIP.read_bytes()}
    form = {"name": name, "transcript": WORDS, "audio_sample": audio, **options}
    return f"{page.url}{VOICES}/{page.request.post(page.url + VOICES, multipart=form).json()['id']}"


def come_back(page):
    """As when the user returns from another window."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def own_voice(page, name, **options):
    """Stores a voice and chooses it."""
    address = store(page, name, **options)
    come_back(page)
    page.get_by_role("radio", name=name).check()
    return address


def edit(page):
    button(page, "Edit voice").click()
    expect(page.locator("#clone-title")).to_have_text("Edit a voice")


def hold(page, pattern):
    """Leaves requests unanswered, and gives the list that they gather in."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def until(page, condition):
    """Playwright runs its handlers only while it is called."""
    while not condition():
        page.wait_for_timeout(10)
