"""Chromium on the real gateway's page. Triton is scripted, so that a test decides when audio arrives."""

from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from f5serve.demo import clip
from tests.support.gateway import running_gateway
from tests.support.programs import program
from tests.support.tone_triton import ToneTriton

PATIENCE_MS = 90_000
FLAGS = [
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={clip()[0]}",
    "--disable-quic",
    "--disable-gpu",
]


# Not for the session: Playwright holds this thread's event loop, which other tests need.
@pytest.fixture(scope="package")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as opened,
    ):
        yield opened


@pytest.fixture
def triton():
    with closing(ToneTriton(natural_speeds=(0.25, 4))) as scripted:  # so that a call shows the speed asked for
        yield scripted


@pytest.fixture
def visit(browser, triton, tmp_path):
    """Opens the page of a new gateway. The test then fails if a script threw or the page called another site.

    `prepare(page)` runs before the page loads.
    """
    faults = []

    def open_page(*, context=None, prepare=None, **config):
        url = cleanup.enter_context(running_gateway(triton.address, tmp_path / "voices", **config))
        window = cleanup.enter_context(closing(browser.new_context(**(context or {}))))
        window.set_default_timeout(PATIENCE_MS)
        page = window.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((url, "blob:", "data:")) or faults.append(sent.url))
        if prepare:
            prepare(page)
        page.goto(url)
        if "keys" not in config:
            expect(page.get_by_role("radio", name="john")).to_be_visible()
        return page

    with ExitStack() as cleanup:
        yield open_page
    assert faults == []
