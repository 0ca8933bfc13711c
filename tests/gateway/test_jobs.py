"""The job routes keep to the same keys, limits and counts as the others."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from f5serve.audio.decode import decode
from f5serve.client.job_protocol import CHUNK_PATH, CLIP_ID, MODEL_PATH, VOICE_PATH
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import JOHN, WORDS, as_key, connect, inline, metric, refusal, speak, upload, wav
from tests.support.gateway import running_gateway
from tests.support.servers import PATIENCE
from tests.support.tone_triton import ToneTriton

ANN, BOB = as_key("a"), as_key("b")


def chunk(http, text="It cost $5.", headers=None, **fields):
    return http.post(CHUNK_PATH, json={"input": text, **inline(JOHN), **fields}, headers=headers)


@pytest.fixture
def keyed(start, triton):
    http = start(triton.address, keys=Keys("ann:a,bob:b"), max_concurrent=1, max_upload_mb=1)
    http.headers.update(ANN)
    return http


def test_a_key_reaches_only_its_own_voices_and_clips(keyed):
    samples = decode(JOHN)[0] * np.float32(0.777)  # which 16 bits cannot hold
    id = upload(keyed, "a/audio", wav(samples), steps=7).json()["id"]
    voice = keyed.get(VOICE_PATH, params={"name": "a/audio"}).json()
    assert np.array_equal(decode(base64.b64decode(voice["reference_audio"]))[0], samples)
    assert (voice["reference_text"], voice["options"]) == (WORDS, {"steps": 7})
    for name in ("a/audio", id):
        assert "No voice" in refusal(keyed.get(VOICE_PATH, params={"name": name}, headers=BOB), 404)

    by_id = {"reference_audio": None, "reference_id": chunk(keyed).headers[CLIP_ID]}
    assert chunk(keyed, **by_id).status_code == 200
    assert "Send reference_audio" in refusal(chunk(keyed, headers=BOB, **by_id), 404)
    for path in (MODEL_PATH, VOICE_PATH, CHUNK_PATH):
        assert "not valid" in refusal(keyed.get(path, headers=as_key("c")), 401)


def test_a_chunk_is_spoken_as_it_stands_counted_and_cannot_pass_the_queue(keyed, triton):
    replies = [chunk(keyed, chunk_index=5, due_in_ms=-1, stream_id="x", priority="bulk") for _ in range(2)]
    one, other = triton.calls
    assert (one.text, one.options.priority, one.parameters["chunk_index"]) == ("It cost $5.", "bulk", 0)
    assert one.parameters["due_in_ms"] > 500 and one.parameters["stream_id"] != other.parameters["stream_id"]
    used = [metric(keyed, f"usage_{name}_total", key="ann") for name in ("requests", "characters", "audio_seconds")]
    assert used == [2, 22, pytest.approx(2 * len(replies[0].content) / 4 / 24_000)]


def test_a_chunk_takes_one_of_its_keys_places(keyed, triton):
    triton.before = lambda call: call.ended.wait(PATIENCE)
    with ThreadPoolExecutor(1) as thread:
        held = thread.submit(chunk, keyed)
        triton.wait_for_calls(1)
        for reply in (speak(keyed), chunk(keyed, reference_audio=None)):
            assert "limit of 1 concurrent" in refusal(reply, 429)
        triton.calls[0].ended.set()
        held.result()
    assert "limit of 1 MB" in refusal(chunk(keyed, reference_audio="A" * (1 << 20)), 413)


def test_the_description_leaves_out_the_servers_host(start):
    with closing(ToneTriton(fingerprint="f", device="cuda", gpu="H100", candidates=["/srv/engines"])) as triton:
        served = start(triton.address, routes={"other": triton.address}).get(MODEL_PATH, params={"model": "Other"})
    assert (served.json()["id"], served.json()["description"]["fingerprint"]) == ("other", "f")
    assert not {"gpu", "candidates", "versions", "model"} & served.json()["description"].keys()


def test_a_bad_chunk_is_refused_with_its_cause(micro_server, tmp_path):
    with running_gateway(micro_server.grpc, tmp_path) as url, connect(url) as http:
        for fields, cause in [
            ({"text": ""}, "at least 1 character"),
            ({"text": " "}, "text is empty"),
            ({"text": "a" * 8_193}, "at most 8192"),
            ({"text": "a" + "\u0301" * 8_000}, "combining marks"),
            ({"text": "word " * 1_000}, "the limit is 4096"),
            ({"text": "word " * 1_000, "duration": 0.1}, "the limit is 4096"),
            ({"duration": 60}, "the limit is 4096"),
            ({"steps": 0}, "steps must be"),
            ({"loudness": -19}, "loudness cannot"),
            ({"reference_audio": "/etc/passwd"}, "base64"),
            ({"reference_text": ""}, "transcript is empty"),
        ]:
            assert cause in refusal(chunk(http, **fields), 400)
        assert chunk(http, steps=1).status_code == 200
