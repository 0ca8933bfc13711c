from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.client import protocol
from f5serve.client.address import join_address, split_address
from f5serve.core import errors
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options

OPTIONS = st.builds(
    Options,
    steps=st.none() | st.integers(1, 128),
    cfg_strength=st.none() | st.integers(0, 100).map(lambda tenths: tenths / 10),
    sway=st.none() | st.integers(-10, 10).map(lambda tenths: tenths / 10),
    speed=st.none() | st.integers(25, 400).map(lambda hundredths: hundredths / 100),
    duration=st.none() | st.integers(1, 360_000).map(lambda tenths: tenths / 10),
    seed=st.none() | st.integers(0, 2**63 - 1),
    language=st.sampled_from([None, "en", "zh-CN", "none"]),
    priority=st.sampled_from(["live", "bulk"]),
)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(text=st.text(), transcript=st.text(), rate=st.integers(8_000, 192_000), options=OPTIONS)
def test_a_request_reads_back_as_it_was_written(text, transcript, rate, options):
    sent = Clip(np.arange(5, dtype=np.float32), rate, transcript)
    read_text, clip, read_options = protocol.read_request(protocol.request_tensors(text, sent, options))
    assert (read_text, clip.transcript, clip.rate, read_options) == (text, transcript, rate, options)
    assert np.array_equal(clip.samples, sent.samples)


def test_upstreams_padded_request_is_cut_to_its_length_and_takes_the_default_rate(clip):
    tensors = protocol.request_tensors("Hi.", clip, Options())
    del tensors["sample_rate"]
    tensors["reference_wav"] = np.pad(tensors["reference_wav"], ((0, 0), (0, 500)))
    assert tensors.keys() == protocol.REQUIRED_INPUTS.keys()
    _, read, _ = protocol.read_request(tensors, default_rate=22_050)
    assert (len(read.samples), read.rate) == (1_000, 22_050)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("reference_wav", None, "lacks the input reference_wav"),
        ("reference_wav", np.zeros((1, 0), np.float32), "holds no samples"),
        ("reference_wav_len", np.array([[-1]]), "reference_wav_len must be .* from 1 to 1000"),
        ("reference_wav_len", np.array([[1_001]]), "reference_wav_len must be .* from 1 to 1000"),
        ("target_text", np.array([[b"ab\xff"]], object), "target_text is not valid UTF-8 at byte 2"),
        ("steps", np.array([[0]]), "steps must be"),
        ("steps", np.array([[4, 4]]), "steps must hold one value"),
        ("speed", np.array([[np.nan]], np.float32), "speed must be"),
        ("sample_rate", np.array([[0]]), "sample_rate must be"),
    ],
)
def test_a_bad_tensor_is_named(clip, name, value, message):
    tensors = protocol.request_tensors("Hi.", clip, Options()) | {name: value}
    with pytest.raises(InputError, match=message):
        protocol.read_request({name: tensor for name, tensor in tensors.items() if tensor is not None})


def test_what_cannot_be_sent_is_refused_before_sending(clip):
    with pytest.raises(InputError, match="target_text is not valid Unicode"):
        protocol.request_tensors("a\ud800", clip, Options())
    with pytest.raises(InputError, match="must be mono"):
        protocol.request_tensors("Hi.", Clip(np.zeros((9, 2)), 24_000, "Hi."), Options())


def test_a_chunk_reads_back_and_a_whole_request_is_none():
    chunk = Chunk("Hi.", Options(seed=3), 7, tempo=1.5, stream="stream", due_in=-1.25, first=True, continues=True)
    for each in (chunk, replace(chunk, held_back=0.1)):
        assert protocol.read_chunk(each.text, each.options, protocol.chunk_parameters(each)) == each
    assert protocol.read_chunk("Hi.", Options(), {}) is None


@pytest.mark.parametrize("value", [-1, 1_001, "0.1"])
def test_a_chunk_cannot_be_held_back_for_any_time_at_all(value):
    with pytest.raises(InputError, match="held_back_ms"):
        protocol.read_chunk("Hi.", Options(), {"stream_id": "stream", "held_back_ms": value})


def test_only_the_options_that_were_given_are_sent(clip):
    tensors = protocol.request_tensors("Hi.", clip, Options(steps=16, sway=0.0))
    assert tensors.keys() & protocol.OPTION_INPUTS.keys() == {"steps", "sway"}


def test_a_cancellation_names_its_call_and_holds_only_the_tensors_that_triton_demands():
    tensors, parameters = protocol.cancel_request("mine")
    assert (tensors.keys(), parameters["cancel_call"]) == ({"reference_text", "target_text"}, "mine")


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (errors.InputError, "INVALID_ARG"),
        (errors.BusyError, "UNAVAILABLE"),
        (errors.UnavailableError, "UNAVAILABLE"),
        (errors.EngineDeadError, "UNAVAILABLE"),
        (errors.OutOfMemoryError, "INTERNAL"),
        (errors.NonFiniteError, "INTERNAL"),
    ],
)
def test_an_error_keeps_its_kind_behind_tritons_own_words(kind, code):
    sent_code, message = protocol.encode_error(kind("the text [busy] was\nodd"))
    error = protocol.decode_error(f"in model f5_tts: {message}")
    assert (sent_code, type(error), str(error)) == (code, kind, "the text [busy] was\nodd")


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("gpu-1", "gpu-1:8001"),
        (" gpu-1:9000 ", "gpu-1:9000"),
        ("grpc://gpu-1:9000/", "gpu-1:9000"),
        ("[::1]:9000", "[::1]:9000"),
        ("[::1]", "[::1]:8001"),
    ],
)
def test_addresses_read_as_people_type_them(typed, address):
    assert join_address(*split_address(typed, 8001)) == address


@pytest.mark.parametrize("typed", ["", ":8001", "host:port", "host:70000", "two words", "a..b"])
def test_a_bad_address_is_refused(typed):
    with pytest.raises(InputError, match="HOST:PORT"):
        split_address(typed, 8001)
