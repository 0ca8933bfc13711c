"""Triton's HTTP API with binary tensors, which spares both sides from spelling audio out in JSON."""

import json
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from f5serve.audio.speech import Speech
from f5serve.client import protocol
from f5serve.client.address import HTTP_PORT, join_address, split_address
from f5serve.client.reply import Outputs, read_speech
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError, SynthesisError, UnavailableError
from f5serve.core.options import Options

_HEADER_LENGTH = "Inference-Header-Content-Length"  # how much of a body is JSON; the tensors follow
_ERRORS: dict[int, type[F5ServeError]] = {400: InputError, 404: UnavailableError, 503: UnavailableError}

direct = build_opener(ProxyHandler({}))  # a proxy set for downloads cannot reach a private server


def speak(server: str, text: str, clip: Clip, options: Options, *, model: str = protocol.MODEL) -> Speech:
    """The whole of `text` from the Triton at `server`: HOST, HOST:PORT or an http(s) URL."""
    options = options.seeded()
    base = _base_url(server)
    body, json_length = _body(protocol.request_tensors(text, clip, options))
    headers = {"Content-Type": "application/octet-stream", _HEADER_LENGTH: str(json_length)}
    try:
        with direct.open(Request(f"{base}/v2/models/{quote(model, safe='')}/infer", body, headers)) as reply:
            content, offset = reply.read(), reply.headers[_HEADER_LENGTH]
    except HTTPError as error:
        raise protocol.decode_error(_message(error), _ERRORS.get(error.code, SynthesisError)) from None
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", type(error).__name__)
        raise UnavailableError(f"Triton's HTTP port at {base} is unavailable: {reason}") from None
    outputs = _outputs(content, int(offset)) if offset else {}
    if protocol.WAVEFORM not in outputs:
        raise UnavailableError(f"{base} answered without audio. Is it Triton's HTTP port?")
    return read_speech(outputs, options)


def _base_url(server: str) -> str:
    address = join_address(*split_address(server, HTTP_PORT))
    if "://" not in server:
        return f"http://{address}"
    if urlsplit(server.strip()).scheme not in ("http", "https"):
        raise InputError(f"A server URL must start with http:// or https://, not {server!r:.80}")
    return server.strip().rstrip("/")


def _body(tensors: protocol.Tensors) -> tuple[bytes, int]:
    contents = [protocol.raw_bytes(tensor) for tensor in tensors.values()]
    inputs = [
        {
            "name": name,
            "datatype": protocol.INPUTS[name],
            "shape": tensor.shape,
            "parameters": {"binary_data_size": len(content)},
        }
        for (name, tensor), content in zip(tensors.items(), contents, strict=True)
    ]
    # It names no output, and so gets all that the server has. Triton would refuse a name that it lacks.
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return b"".join([header, *contents]), len(header)


def _outputs(content: bytes, json_length: int) -> Outputs:
    outputs, rest = {}, memoryview(content)[json_length:]
    for output in json.loads(content[:json_length])["outputs"]:
        size = output["parameters"]["binary_data_size"]
        outputs[output["name"]], rest = rest[:size], rest[size:]
    return outputs


def _message(error: HTTPError) -> str:
    try:
        return str(json.loads(error.read())["error"])
    except (ValueError, KeyError, TypeError):
        return f"{error.url} answered {error.code} {error.reason}. Is it Triton's HTTP port?"
