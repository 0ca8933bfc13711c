"""What crosses the wire between a client and the Triton models, written and read in one place.

Every tensor has a batch axis of 1. Types go by their wire names, where text is BYTES; config.pbtxt calls it STRING.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from f5serve.core import errors, limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.fields import check_range
from f5serve.core.options import OPTIONS, Options

MODEL = "f5_tts"
STREAM_MODEL = "f5_tts_stream"
DEPLOYMENT_PARAMETER = "deployment"  # in MODEL's config: a JSON object that says what is served
DEPLOYMENT_DIGEST = "deployment_digest"  # of that object, in STREAM_MODEL's config, which is small whatever the lexicon

# Request parameters.
CALL_ID = "call_id"  # by which a cancellation names this call
CANCEL_CALL = "cancel_call"  # makes the message a cancellation, of the call with this id
IN_PARTS = "in_parts"  # asks that a chunk's reply be only its first part
CONTINUE_CALL = "continue_call"  # makes the message a request for more of the chunk that the call with this id began
STREAM_ID = "stream_id"  # makes the request one chunk, of the stream with this id
REQUEST_ID = "request_id"  # the gateway's id, for the log
# Triton's own parameter. Under `serve`, these calls have queues of their own, which go ahead of new requests.
PRIORITY, LATER_PRIORITY, CANCEL_PRIORITY = "priority", 2, 3

MAX_ID_CHARACTERS = 128  # of a call or a stream
MAX_PARAMETERS_CHARACTERS = 16_384  # all of a request's, as JSON
MAX_REQUEST_BYTES = 128 * 2**20  # of tensors; the longest clip at the highest rate has 88 MB
MAX_CHUNK_CHARACTERS = 2 * limits.MAX_FRAMES  # more cannot fit, as each needs a frame once accents are composed

REQUIRED_INPUTS = {
    "reference_wav": "FP32",
    "reference_wav_len": "INT32",
    "reference_text": "BYTES",
    "target_text": "BYTES",
}
_OPTION_TYPES = {int: "INT32", float: "FP32", str: "BYTES"}
OPTION_INPUTS = {
    name: "INT64" if option.type is int and max(option.within or [0]) >= 2**31 else _OPTION_TYPES[option.type]
    for name, option in OPTIONS.items()
}
INPUTS = {**REQUIRED_INPUTS, "sample_rate": "INT32", **OPTION_INPUTS}
DEFAULT_REFERENCE_RATE = 24_000  # of a clip that comes without `sample_rate`, as upstream's do, whatever the model

WAVEFORM, OUTPUT_RATE = "waveform", "output_sample_rate"
# Upstream's HTTP client reads the first. The first release's model repositories lack the last.
OUTPUTS = {WAVEFORM: "FP32", "seed": "INT64", "steps": "INT32", OUTPUT_RATE: "INT32"}
MORE = "more"  # INT32, an output of MODEL only if it streams inside a chunk: 1 while parts of the chunk remain
DTYPES = {"FP32": np.float32, "INT32": np.int32, "INT64": np.int64, "BYTES": np.object_}

Tensors = dict[str, np.ndarray]
Parameters = dict[str, str | int | bool]

_MAX_HELD_MS = 1_000
_MAX_DUE_MS = 10**12
_TEMPO_PERCENTS = (1, 10_000)
_ERRORS: dict[str, type[F5ServeError]] = {
    kind.cause: kind
    for kind in (
        errors.InputError,
        errors.BusyError,
        errors.UnavailableError,
        errors.SynthesisError,
        errors.OutOfMemoryError,
        errors.NonFiniteError,
        errors.LanguageModelError,
        errors.EngineDeadError,
        errors.SetupError,
    )
}
_TRITONS_QUEUE_IS_FULL = "Exceeds maximum queue size"
_TAGGED = re.compile(rf"\[({'|'.join(_ERRORS)})\] (.*)", re.DOTALL)


def request_tensors(text: str, clip: Clip, options: Options) -> Tensors:
    """The inputs of one request. An option that was not given is left out, so that the server supplies it."""
    check_range("sample_rate", clip.rate, limits.SAMPLE_RATES, whole=True)
    samples = np.ascontiguousarray(clip.samples, np.float32)
    if samples.ndim != 1:
        raise InputError(f"The reference clip must be mono, with one axis, not of shape {samples.shape}")
    values = {
        "reference_wav_len": len(samples),
        "reference_text": clip.transcript,
        "target_text": text,
        "sample_rate": clip.rate,
        **options.given(),
    }
    return {"reference_wav": samples[None], **{name: _scalar_tensor(name, value) for name, value in values.items()}}


def read_request(
    tensors: Mapping[str, np.ndarray], default_rate: int = DEFAULT_REFERENCE_RATE
) -> tuple[str, Clip, Options]:
    """The text, clip and options in a request's inputs. The clip's samples are a view of `reference_wav`."""
    if missing := [name for name in REQUIRED_INPUTS if name not in tensors]:
        raise InputError(f"The request lacks the input {' and '.join(missing)}")
    if (size := request_bytes(tensors)) > MAX_REQUEST_BYTES:
        raise InputError(f"The request's inputs hold {size:,} bytes, and the limit is {MAX_REQUEST_BYTES:,}")
    values = {name: _scalar(name, tensors[name]) for name in INPUTS if name in tensors and name != "reference_wav"}
    samples = tensors["reference_wav"].reshape(-1)
    if not len(samples):
        raise InputError("reference_wav holds no samples")
    length, rate = values["reference_wav_len"], values.get("sample_rate", default_rate)
    check_range("reference_wav_len", length, (1, len(samples)), whole=True)
    check_range("sample_rate", rate, limits.SAMPLE_RATES, whole=True)
    options = Options(**{name: values[name] for name in OPTION_INPUTS if name in values})
    return values["target_text"], Clip(samples[:length], rate, values["reference_text"]), options


def request_bytes(tensors: Mapping[str, np.ndarray]) -> int:
    return sum(sum(map(len, each.flat)) if each.dtype == np.object_ else each.nbytes for each in tensors.values())


def read_parameters(text: str) -> dict[str, Any]:
    """A request's parameters, from the JSON in which Triton hands them to a model. Ids come back as strings."""
    if len(text) > MAX_PARAMETERS_CHARACTERS:
        raise InputError(
            f"The request's parameters have {len(text):,} characters, and the limit is {MAX_PARAMETERS_CHARACTERS:,}"
        )
    parameters: dict[str, Any] = json.loads(text or "{}")
    for name in parameters.keys() & {CALL_ID, CANCEL_CALL, CONTINUE_CALL, STREAM_ID}:
        parameters[name] = str(parameters[name])
        if (length := len(parameters[name])) > MAX_ID_CHARACTERS:
            raise InputError(f"{name} has {length:,} characters, and the limit is {MAX_ID_CHARACTERS}")
    return parameters


def chunk_parameters(chunk: Chunk) -> Parameters:
    """The request parameters that mark a request as one chunk of a stream. Its text and options go as tensors."""
    return {
        STREAM_ID: chunk.stream,
        "chunk_index": chunk.index,
        "due_in_ms": round(chunk.due_in * 1000),  # BLS carries no fractions
        "opening": chunk.first,
        **({PRIORITY: LATER_PRIORITY} if chunk.index else {}),
        **({"continues": True} if chunk.continues else {}),
        **({"tempo_percent": round(np.clip(100 * chunk.tempo, *_TEMPO_PERCENTS))} if chunk.tempo != 1 else {}),
        **({"held_back_ms": round(chunk.held_back * 1000)} if chunk.held_back else {}),
        **({IN_PARTS: True} if chunk.on_part else {}),
        **chunk.trace,
    }


def read_chunk(text: str, options: Options, parameters: Mapping[str, Any]) -> Chunk | None:
    """The chunk that a request stands for, or None if it is a whole request."""
    if STREAM_ID not in parameters:
        return None
    if len(text) > MAX_CHUNK_CHARACTERS:
        raise InputError(f"A chunk's text has {len(text):,} characters, and the limit is {MAX_CHUNK_CHARACTERS:,}")
    if options.loudness is not None:
        raise InputError("A chunk takes no loudness: whoever joins a stream's chunks sets it")
    index, due_in_ms = parameters.get("chunk_index", 0), parameters.get("due_in_ms", 0)
    check_range("chunk_index", index, (0, limits.MAX_STREAMED_CHARACTERS), whole=True)
    check_range("due_in_ms", due_in_ms, (-_MAX_DUE_MS, _MAX_DUE_MS), whole=True)
    stream, first = str(parameters[STREAM_ID]), parameters.get("opening") is True
    continues = parameters.get("continues") is True
    check_range("tempo_percent", percent := parameters.get("tempo_percent", 100), _TEMPO_PERCENTS, whole=True)
    check_range("held_back_ms", held_ms := parameters.get("held_back_ms", 0), (0, _MAX_HELD_MS), whole=True)
    chunk = Chunk(text, options, index, tempo=percent / 100, stream=stream, first=first, continues=continues)
    return replace(chunk, due_in=due_in_ms / 1000, held_back=held_ms / 1000)


def cancel_request(call_id: str) -> tuple[Tensors, Parameters]:
    """The message that cancels the call to MODEL with this CALL_ID, even if it arrives before that call does.

    It is a call of its own, since BLS cannot cancel and gRPC's own cancellation can crash Triton 2.51. Its two empty
    tensors are those that Triton demands, and its reply carries no audio.
    """
    return _no_inputs(), {CANCEL_CALL: call_id, PRIORITY: CANCEL_PRIORITY}


def continue_request(call_id: str) -> tuple[Tensors, Parameters]:
    """The message that waits for what is new of a chunk in parts. It goes to the replica that took the call."""
    return _no_inputs(), {CONTINUE_CALL: call_id, PRIORITY: LATER_PRIORITY}


def encode_error(error: BaseException) -> tuple[str, str]:
    """The name of a TritonError code, and a message tagged with its cause: BLS and gRPC streams lose the code."""
    if not isinstance(error, F5ServeError):
        return "INTERNAL", f"[{F5ServeError.cause}] {type(error).__name__}: {error}"
    codes = {"input": "INVALID_ARG", "busy": "UNAVAILABLE", "unavailable": "UNAVAILABLE", "engine_dead": "UNAVAILABLE"}
    return codes.get(error.cause, "INTERNAL"), f"[{error.cause}] {error}"


def decode_error(message: str, fallback: type[F5ServeError] = errors.SynthesisError) -> F5ServeError:
    """The error behind a message from `encode_error`. Triton's own messages have no tag, and become `fallback`."""
    if tagged := _TAGGED.search(message):
        return _ERRORS[tagged[1]](tagged[2])
    if message.endswith(_TRITONS_QUEUE_IS_FULL):
        return errors.BusyError("Triton's own queue is full. Try again shortly")
    return fallback(message)


def raw_bytes(tensor: np.ndarray) -> bytes:
    """An input as gRPC and binary HTTP carry it. Text, always one value here, has its length in front."""
    if tensor.dtype != np.object_:
        return tensor.tobytes()
    text: bytes = tensor.item()
    return len(text).to_bytes(4, "little") + text


def _no_inputs() -> Tensors:
    return {name: _scalar_tensor(name, "") for name in ("reference_text", "target_text")}


def _scalar_tensor(name: str, value: Any) -> np.ndarray:
    if INPUTS[name] == "BYTES":
        try:
            value = value.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"{name} is not valid Unicode at character {error.start}") from None
    return np.array([[value]], DTYPES[INPUTS[name]])


def _scalar(name: str, tensor: np.ndarray) -> Any:
    if tensor.size != 1:
        raise InputError(f"{name} must hold one value, not {tensor.size}")
    value = tensor.reshape(-1)[0]
    if INPUTS[name] == "FP32":
        return float(str(value))  # the shortest decimal, so that 0.1 arrives as 0.1
    if INPUTS[name] != "BYTES":
        return int(value)
    try:
        return bytes(value).decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not valid UTF-8 at byte {error.start}") from None
