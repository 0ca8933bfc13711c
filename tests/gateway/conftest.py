from contextlib import ExitStack, closing

import pytest

from tests.gateway.helpers import connect, metric
from tests.support.gateway import running_gateway
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup, tmp_path):
    """Start a gateway with the given Config fields, and give an HTTP client for it."""

    def start(triton, **fields):
        url = cleanup.enter_context(running_gateway(triton, tmp_path / "voices", **fields))
        return cleanup.enter_context(connect(url))

    return start


@pytest.fixture(scope="module")
def _module_gateway(tmp_path_factory):
    voices = tmp_path_factory.mktemp("voices")
    with closing(ToneTriton(stock=True)) as triton, running_gateway(triton.address, voices) as url:
        yield triton, url


@pytest.fixture
def triton(_module_gateway):
    """The scripted Triton behind `http`, with no script and no calls yet."""
    triton = _module_gateway[0]
    triton.before = lambda call: None
    triton.calls.clear()
    return triton


@pytest.fixture
def http(_module_gateway, triton):
    """A client of a gateway with no keys and no stored voices."""
    with connect(_module_gateway[1]) as client:
        yield client
        wait_for(lambda: not metric(client, "open_streams"), "the test's streams to end")
        for voice in client.get("/v1/audio/voices").json()["voices"]:
            for alias in voice["aliases"]:
                client.delete(f"/v1/audio/aliases/{alias}")
            if voice["editable"]:
                client.delete(f"/v1/audio/voices/{voice['id']}")
