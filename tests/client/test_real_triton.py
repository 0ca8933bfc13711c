import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from f5serve.audio.decode import resample
from f5serve.cli.clips import read_clip
from f5serve.client import http
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import InputError, UnavailableError
from f5serve.core.options import Options
from tests.support.servers import PATIENCE

ROOT = Path(__file__).parents[2]
QUICK = Options(steps=2, seed=1)


@pytest.fixture(scope="module")
def john():
    return read_clip(None, None)


def test_http_and_grpc_give_the_same_audio(micro_server, john):
    with closing(GrpcClient(micro_server.grpc)) as client:
        over_grpc = client.speak("Größe 好.", john, QUICK).result(PATIENCE).samples
    for address in (micro_server.http, f"http://{micro_server.http}/"):
        np.testing.assert_allclose(http.speak(address, "Größe 好.", john, QUICK).samples, over_grpc, atol=1e-4)
    assert over_grpc.any()


def test_http_errors_say_what_is_wrong(micro_server, john):
    with pytest.raises(InputError, match=r"^text is empty$"):
        http.speak(micro_server.http, " ", john, QUICK)
    with pytest.raises((InputError, UnavailableError), match="unknown model: 'f5'"):
        http.speak(micro_server.http, "Hello.", john, QUICK, model="f5")
    with pytest.raises(UnavailableError, match="Triton's HTTP port"):
        http.speak(micro_server.grpc, "Hello.", john, QUICK)


def test_client_http_sends_a_clips_true_rate(micro_server, john, tmp_path):
    soundfile.write(tmp_path / "48k.wav", np.stack([resample(john.samples, john.rate, 48_000)] * 2, axis=1), 48_000)
    flags = ["--server-url", micro_server.http, "--reference-audio", "48k.wav", "--reference-text", john.transcript]
    flags += ["--target-text", john.transcript, "--model-name", "f5_tts", "--output-audio", "out.wav", "--steps", "2"]
    subprocess.run([sys.executable, ROOT / "client_http.py", *flags], cwd=tmp_path, check=True)
    expected = len(http.speak(micro_server.http, john.transcript, john, QUICK).samples)
    written = soundfile.info(tmp_path / "out.wav")
    assert (written.samplerate, written.frames) == (24_000, pytest.approx(expected, rel=0.02))
