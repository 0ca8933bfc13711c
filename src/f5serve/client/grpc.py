"""Triton's gRPC API through its generated stubs, which carry raw tensors."""

import re
import uuid
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

import grpc
import numpy as np
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2, service_pb2_grpc

from f5serve.audio.speech import Speech
from f5serve.client import protocol
from f5serve.client.address import GRPC_PORT, join_address, split_address
from f5serve.client.description import Description
from f5serve.client.parts import OnPart, Part, PartReader
from f5serve.client.reply import read_part, read_speech, read_waveform
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError, SynthesisError, UnavailableError
from f5serve.core.futures import fail, resolve, when_done
from f5serve.core.options import Options

T = TypeVar("T")

SPEAKS_HTTP = "that port speaks HTTP, as the gateway's does, and not gRPC"
WRONG_PORT_ADVICE = f"Give HOST:PORT with Triton's gRPC port, which is {GRPC_PORT} unless --grpc-port moved it"

_QUERY_SECONDS = 5.0
_CLOSE_SECONDS = 1.0  # for cancellations to be answered
_CHANNEL_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    # gRPC's own back-off grows to two minutes, which would keep a restarted server idle for as long.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 250,
    "grpc.min_reconnect_backoff_ms": 5_000,  # despite its name, the time allowed for one attempt
    "grpc.use_local_subchannel_pool": 1,  # a new client inherits no other's back-off
    "grpc.enable_retries": 0,  # they keep a copy of every request
    "grpc.enable_http_proxy": 0,
}
_ERRORS: dict[grpc.StatusCode, type[F5ServeError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.NOT_FOUND: UnavailableError,
    grpc.StatusCode.UNIMPLEMENTED: UnavailableError,
    grpc.StatusCode.CANCELLED: UnavailableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: UnavailableError,
}
_NOT_GRPC = {  # by what gRPC says of a failed connection
    "http1.x server|Failed parsing HTTP/2": SPEAKS_HTTP,
    "Socket closed|reset by peer|Broken pipe": "that port hangs up on gRPC, as Triton's HTTP and metrics ports do",
}
_PARAMETER_FIELDS = {str: "string_param", int: "int64_param", bool: "bool_param"}


class GrpcClient:
    """One connection to one Triton, which any number of threads may share.

    Cancelling a future cancels its work on the server. Futures resolve on gRPC's one polling thread, so their
    callbacks must not block.

    An inference call is cancelled by a second call that names it. In Triton 2.51, gRPC's own cancellation races
    with the call's completion, and can crash the server.
    """

    def __init__(self, address: str, model: str = protocol.MODEL) -> None:
        self.address = join_address(*split_address(address, GRPC_PORT))
        self.model = model
        self._channel = grpc.insecure_channel(f"dns:///{self.address}", list(_CHANNEL_OPTIONS.items()))
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._cancellations: set[Future[None]] = set()
        self._description = Description(model, self._parameter)

    def speak(self, text: str, clip: Clip, options: Options) -> Future[Speech]:
        """The whole of `text` in one reply."""
        options = options.seeded()
        request = _request(self.model, protocol.request_tensors(text, clip, options), {})
        return self._infer(request, lambda reply: read_speech(_outputs(reply), options))

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        """The samples of one chunk, for a chunker on this side of the wire."""
        tensors = protocol.request_tensors(chunk.text, clip, chunk.options)
        request = _request(self.model, tensors, protocol.chunk_parameters(chunk))
        if chunk.on_part:
            return self._infer_in_parts(request, chunk.on_part)
        request.outputs.add(name=protocol.WAVEFORM)
        return self._infer(request, lambda reply: read_waveform(_outputs(reply)))

    def stream(
        self, text: str, clip: Clip, options: Options, *, timeout: float | None = None
    ) -> Generator[Speech, None, None]:
        """Pieces of speech as they are made. Closing the generator cancels the rest; a stream cut short raises."""
        options = options.seeded()
        model = protocol.STREAM_MODEL if self.model == protocol.MODEL else self.model
        parameters: protocol.Parameters = {"triton_enable_empty_final_response": True}
        request = _request(model, protocol.request_tensors(text, clip, options), parameters)
        try:
            replies = self._stub.ModelStreamInfer(iter([request]), timeout=timeout)
        except ValueError:
            raise self._closed() from None
        try:
            complete = False
            for reply in replies:
                if reply.error_message:
                    raise protocol.decode_error(reply.error_message)
                complete = reply.infer_response.parameters["triton_final_response"].bool_param
                if (outputs := _outputs(reply.infer_response)).get(protocol.WAVEFORM):  # the final reply has none
                    yield read_speech(outputs, options)
            if not complete:
                raise UnavailableError(f"Triton at {self.address} ended the stream before its last piece")
        except grpc.RpcError as error:
            raise self._explain(error) from None
        finally:
            replies.cancel()

    def probe(self) -> Future[bool]:
        """Whether the server takes new requests. It fails with UnavailableError if the server does not answer."""
        request = service_pb2.ServerReadyRequest()
        return self._call(self._stub.ServerReady, request, lambda reply: reply.ready, _QUERY_SECONDS)

    def ping(self) -> Future[None]:
        """Ends, in an error, once Triton has taken an inference call in. It names no model, so it costs nothing."""
        return self._call(self._stub.ModelInfer, service_pb2.ModelInferRequest(), lambda _: None)

    def ready(self) -> bool:
        probe = self.probe()
        return probe.exception() is None and probe.result()

    def describe(self) -> dict[str, Any]:
        """What the server runs: model, engine, precision, GPU, versions and how it reads text."""
        return self._description.get()

    def triton_version(self) -> str:
        return self._query(self._stub.ServerMetadata, service_pb2.ServerMetadataRequest()).get("version", "")

    def model_config(self) -> dict[str, Any]:
        return self._query(self._stub.ModelConfig, service_pb2.ModelConfigRequest(name=self.model))

    def statistics(self) -> dict[str, Any]:
        """Triton's own counts and times, for every model."""
        return self._query(self._stub.ModelStatistics, service_pb2.ModelStatisticsRequest())

    def close(self) -> None:
        """Fail every call in flight with UnavailableError. Never call this from a future's callback."""
        wait(self._cancellations.copy(), _CLOSE_SECONDS)
        self._channel.close()

    def _infer(self, request: Any, read: Callable[[Any], T]) -> Future[T]:
        call_id = request.parameters[protocol.CALL_ID].string_param = uuid.uuid4().hex
        future = self._call(self._stub.ModelInfer, request, read)
        when_done(future, lambda done: self._cancel(call_id) if done.cancelled() else None)
        return future

    def _infer_in_parts(self, request: Any, on_part: OnPart) -> Future[np.ndarray]:
        call_id = request.parameters[protocol.CALL_ID].string_param = uuid.uuid4().hex

        def ask(request: Any) -> Future[Part]:
            return self._call(self._stub.ModelInfer, request, lambda reply: read_part(_outputs(reply)))

        def end(audio: Future[np.ndarray]) -> None:
            if audio.cancelled() or (audio.exception() and not first.exception()):  # the server may still be at it
                self._cancel(call_id)

        first = ask(request)
        follow_up = _request(self.model, *protocol.continue_request(call_id))
        for name in (protocol.WAVEFORM, protocol.MORE):
            follow_up.outputs.add(name=name)
        audio = PartReader(first, partial(ask, follow_up), on_part).audio
        when_done(audio, end)
        return audio

    def _cancel(self, call_id: str) -> None:
        request = _request(self.model, *protocol.cancel_request(call_id))
        sent = self._call(self._stub.ModelInfer, request, lambda _: None)
        self._cancellations.add(sent)
        when_done(sent, self._cancellations.discard)

    def _parameter(self, model: str, name: str) -> str:
        def read(reply: Any) -> str:
            return str(reply.config.parameters[name].string_value)

        request = service_pb2.ModelConfigRequest(name=model)
        return self._call(self._stub.ModelConfig, request, read, _QUERY_SECONDS).result()

    def _query(self, method: Any, request: Any) -> dict[str, Any]:
        reply = self._call(method, request, lambda reply: reply, _QUERY_SECONDS).result()
        return MessageToDict(reply, preserving_proto_field_name=True)

    def _call(self, method: Any, request: Any, read: Callable[[Any], T], timeout: float | None = None) -> Future[T]:
        future: Future[T] = Future()

        def finish(call: Any) -> None:
            if call.cancelled():
                fail(future, self._closed())
                return
            try:
                resolve(future, read(call.result()))
            except grpc.RpcError as error:
                fail(future, self._explain(error))
            except Exception as error:  # gRPC would only log it, and the caller would wait for ever
                fail(future, SynthesisError(f"Triton at {self.address} sent a reply that cannot be read: {error}"))

        try:
            call = method.future(request, timeout=timeout)
        except ValueError:
            fail(future, self._closed())
        else:
            call.add_done_callback(finish)
        return future

    def _closed(self) -> UnavailableError:
        return UnavailableError(f"The connection to Triton at {self.address} is closed")

    def _explain(self, error: grpc.RpcError) -> F5ServeError:
        kind = _ERRORS.get(error.code(), SynthesisError)
        where = f"Triton at {self.address} is unavailable: " if kind is UnavailableError else ""
        explained = protocol.decode_error(f"{where}{_in_plain_words(error.details())}", kind)
        if isinstance(explained, UnavailableError):
            self._description.doubt()
        return explained


def _in_plain_words(details: str | None) -> str | None:
    for sign, cause in _NOT_GRPC.items():
        if re.match(f"failed to connect to all addresses.*({sign})", details or ""):
            return f"{cause}. {WRONG_PORT_ADVICE}"
    return details


def _request(model: str, tensors: protocol.Tensors, parameters: protocol.Parameters) -> Any:
    """It names no output, and so gets all that the server has. Triton would refuse a name that it lacks."""
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, tensor in tensors.items():
        request.inputs.add(name=name, datatype=protocol.INPUTS[name], shape=tensor.shape)
        request.raw_input_contents.append(protocol.raw_bytes(tensor))
    for name, value in parameters.items():
        setattr(request.parameters[name], _PARAMETER_FIELDS[type(value)], value)
    return request


def _outputs(reply: Any) -> dict[str, bytes]:
    return {output.name: raw for output, raw in zip(reply.outputs, reply.raw_output_contents, strict=False)}
