"""Triton's protocol as other people's programs use it, through NVIDIA's client and plain JSON."""

import json
import queue
import re
import uuid
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest
import soundfile
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from f5serve.client import protocol
from f5serve.client.http import direct
from tests.server.helpers import JOHN, QUICK, same_audio, speak
from tests.support.servers import PATIENCE
from tests.support.texts import passage

pytestmark = pytest.mark.slow


def text(value):
    return np.array([[value]], object)


def whole(value, kind=np.int32):
    return np.array([[value]], kind)


UPSTREAM = {
    "reference_wav": JOHN.samples[None],
    "reference_wav_len": whole(len(JOHN.samples)),
    "reference_text": text(JOHN.transcript),
    "target_text": text("Hello there."),
}
GOOD = {**UPSTREAM, "steps": whole(1), "cfg_strength": whole(0, np.float32), "seed": whole(1, np.int64)}


def inputs(tensors):
    made = []
    for name, array in tensors.items():
        if array is not None:
            made.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            made[-1].set_data_from_numpy(array)
    return made


@pytest.fixture
def nvidia(micro_server):
    with triton.InferenceServerClient(micro_server.grpc) as client:
        yield client


def post(server, tensors):
    body = [
        {"name": name, "shape": array.shape, "datatype": np_to_triton_dtype(array.dtype), "data": array.tolist()}
        for name, array in tensors.items()
    ]
    url = f"http://{server.http}/v2/models/f5_tts/infer?request_id=0"
    with direct.open(url, json.dumps({"inputs": body}).encode()) as reply:
        return json.load(reply)


def test_upstreams_four_tensors_as_json_get_the_waveform_first_and_a_seed_that_repeats_it(micro_server, nvidia):
    waveform, seed, steps, rate = post(micro_server, UPSTREAM)["outputs"]
    assert (waveform["name"], waveform["shape"]) == ("waveform", [1, len(waveform["data"])])
    assert (steps["name"], steps["data"]) == ("steps", [16])
    assert (rate["name"], rate["shape"], rate["data"]) == ("output_sample_rate", [1, 1], [24_000])
    again = nvidia.infer("f5_tts", inputs({**UPSTREAM, "seed": whole(seed["data"][0], np.int64)}))
    assert same_audio(again.as_numpy("waveform")[0], np.array(waveform["data"]))


@pytest.mark.parametrize("names", [["waveform"], ["seed"], ["steps", "waveform"], ["output_sample_rate"]])
def test_only_the_outputs_asked_for_are_sent(nvidia, names):
    result = nvidia.infer("f5_tts", inputs(GOOD), outputs=[triton.InferRequestedOutput(name) for name in names])
    assert {output.name for output in result.get_response().outputs} == set(names)


def test_padding_past_reference_wav_len_is_ignored(nvidia, client):
    padded = np.pad(JOHN.samples, (0, 72_000), constant_values=0.5)[None]
    result = nvidia.infer("f5_tts", inputs({**GOOD, "reference_wav": padded}))
    assert same_audio(result.as_numpy("waveform")[0], speak(client))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target_text": text("")}, "text is empty"),
        ({"target_text": text("word " * 5_000)}, "limit is 20,000"),
        ({"target_text": text("Καλημέρα κόσμε")}, "vocabulary"),
        ({"reference_text": text("  ")}, "transcript is empty"),
        ({"target_text": text(b"caf\xe9")}, "target_text is not valid UTF-8"),
        ({"target_text": None}, "target_text"),
        ({"reference_wav": None}, "lacks the input reference_wav"),
        ({"reference_wav": JOHN.samples[None, :0]}, "holds no samples"),
        ({"reference_wav": JOHN.samples[None] * np.nan}, "NaN"),
        ({"reference_wav_len": whole(-1)}, "reference_wav_len must be"),
        ({"reference_wav_len": whole(len(JOHN.samples) + 1)}, "reference_wav_len must be"),
        ({"steps": whole(0)}, "steps must be a whole number from 1 to 128"),
        ({"priority": text("urgent")}, "live, bulk"),
    ],
)
def test_a_bad_request_fails_alone_and_says_why(nvidia, client, change, cause):
    good = [client.speak("Hello there.", JOHN, QUICK) for _ in range(3)]
    with pytest.raises(InferenceServerException, match=cause) as failure:
        nvidia.infer("f5_tts", inputs({**GOOD, **change}))
    assert failure.value.status() == "StatusCode.INVALID_ARGUMENT"
    first, *rest = (speech.result().samples for speech in good)
    assert all(same_audio(samples, first) for samples in rest)


def test_a_bad_request_over_http_is_a_400(micro_server):
    with pytest.raises(HTTPError) as failure:
        post(micro_server, {**UPSTREAM, "steps": whole(0)})
    assert failure.value.code == 400
    assert "steps must be" in json.load(failure.value)["error"]


def test_requests_on_one_grpc_stream_each_get_pieces_and_an_empty_final_response(nvidia):
    replies = queue.Queue()
    nvidia.start_stream(lambda result, error: replies.put(error or result))
    for name, words in {"good": passage(20), "bad": " "}.items():
        tensors = inputs({**GOOD, "target_text": text(words)})
        nvidia.async_stream_infer("f5_tts_stream", tensors, request_id=name, enable_empty_final_response=True)
    pieces, errors, ended = [], [], False
    while not (ended and errors):
        reply = replies.get(timeout=PATIENCE)
        if isinstance(reply, InferenceServerException):
            errors.append(reply.message())
        elif reply.get_response().parameters["triton_final_response"].bool_param:
            assert not reply.get_response().outputs
            ended |= reply.get_response().id == "good"
        else:
            pieces.append(reply)
    assert errors == ["[input] text is empty"]
    assert len(pieces) > 1
    assert {(piece.as_numpy("seed").item(), piece.as_numpy("steps").item()) for piece in pieces} == {(1, 1)}
    assert all(piece.as_numpy("waveform").shape[0] == 1 for piece in pieces)
    assert {piece.as_numpy("output_sample_rate").item() for piece in pieces} == {24_000}


@pytest.mark.parametrize("placeholders", [{}, UPSTREAM], ids=["as we send it", "with a clip, as the first release did"])
def test_a_cancellation_gets_no_audio_and_may_come_before_its_call(nvidia, placeholders):
    tensors, parameters = protocol.cancel_request(call_id := uuid.uuid4().hex)
    reply = nvidia.infer("f5_tts", inputs(tensors | placeholders), parameters={"cancel_call": call_id})
    assert (parameters["cancel_call"], list(reply.get_response().outputs)) == (call_id, [])
    with pytest.raises(InferenceServerException, match="cancelled"):
        nvidia.infer("f5_tts", inputs({**GOOD, "steps": whole(128)}), parameters={"call_id": call_id})


def test_the_vocoder_refuses_a_mel_that_it_cannot_take_and_goes_on(nvidia):
    for shape in [(1, 80, 50), (1, 100, 1), (1, 100, 4_097)]:
        with pytest.raises(InferenceServerException, match="100 channels and 4 to 4096 frames"):
            nvidia.infer("vocoder", inputs({"mel": np.zeros(shape, np.float32)}))
    result = nvidia.infer("vocoder", inputs({"mel": np.zeros((1, 100, 50), np.float32)}))
    assert result.as_numpy("waveform").shape == (1, 49 * 256)


def test_clients_cannot_load_models_or_share_memory(micro_server, nvidia):
    with pytest.raises(InferenceServerException, match="not allowed"):
        nvidia.unload_model("vocoder")
    with pytest.raises(InferenceServerException, match="restricted"):
        nvidia.get_system_shared_memory_status()
    with pytest.raises(HTTPError, match="403"):
        direct.open(f"http://{micro_server.http}/v2/systemsharedmemory/status")


def test_the_examples_in_the_docs_run(micro_server, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/triton.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    soundfile.write("me.wav", JOHN.samples, JOHN.rate)
    exec(code.replace("localhost:8001", micro_server.grpc).replace("What the clip says.", JOHN.transcript), names := {})
    names["client"].close()
    assert soundfile.info("out.wav").duration > 1
    assert sum(map(len, names["pieces"])) > 24_000
