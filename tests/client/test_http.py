import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve.cli.client_http import app
from f5serve.client import http
from f5serve.core.errors import UnavailableError
from f5serve.core.options import Options

LENGTH = "Inference-Header-Content-Length"
SOUND = np.linspace(-0.5, 0.5, 16_000, dtype=np.float32)


@contextmanager
def answering(**outputs):
    """The address of a server that answers one request with these tensors, in this order."""
    listed = [{"name": name, "parameters": {"binary_data_size": each.nbytes}} for name, each in outputs.items()]
    header = json.dumps({"outputs": listed}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header(LENGTH, str(len(header)))
            self.end_headers()
            self.wfile.write(b"".join([header, *(each.tobytes() for each in outputs.values())]))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"


@pytest.mark.parametrize(("stated", "rate"), [({"output_sample_rate": np.int32(32_000)}, 32_000), ({}, 24_000)])
def test_client_http_writes_at_the_rate_that_the_reply_states_or_else_f5s(stated, rate, tmp_path):
    with answering(seed=np.int64(1), waveform=SOUND, steps=np.int32(2), **stated) as address:
        result = CliRunner().invoke(app, ["--server-url", address, "--output-audio", str(tmp_path / "out.wav")])
    assert f"{len(SOUND) / rate:.2f} s" in result.stdout
    samples, found = soundfile.read(tmp_path / "out.wav")
    assert found == rate
    np.testing.assert_allclose(samples, SOUND, atol=1e-4)


def test_a_reply_without_audio_is_named(clip):
    with answering(seed=np.int64(1)) as address, pytest.raises(UnavailableError, match="answered without audio"):
        http.speak(address, "Hello.", clip, Options())
