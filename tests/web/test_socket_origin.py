"""Chromium marks a WebSocket of another site differently from its other requests."""

from tests.support.agent import socket_url
from tests.support.gateway import running_gateway

OPENS = """url => new Promise(resolve => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""


def test_a_page_of_another_site_cannot_open_a_socket(browser, triton, tmp_path):
    with running_gateway(triton.address, tmp_path) as url, browser.new_page() as page:
        opened = []
        for site in (url, url.replace("127.0.0.1", "localhost")):
            page.goto(f"{site}/health")
            opened.append(page.evaluate(OPENS, socket_url(url)))
    assert opened == [True, False]
