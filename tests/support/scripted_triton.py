"""A gRPC server with Triton's API whose answers a test writes, for the faults and timings that a real one hides."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor

from f5serve.client import protocol
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError, UnavailableError
from f5serve.core.options import Options
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser

PATIENCE = 30  # seconds, for what should take milliseconds
DEPLOYMENT = {"model": "scripted", "engine": "none", "precision": "fp32", "gpu": None, "versions": {"torch": "0"}}


@dataclass(eq=False)
class Call:
    text: str
    clip: Clip
    options: Options
    parameters: dict
    ended: threading.Event  # by an answer or a cancellation


class CutShort(Exception):
    """Ends a stream cleanly, without its final response."""


def seconds_of_sound(seconds=1.0, rate=F5_TTS.sample_rate):
    return np.full(round(rate * seconds), 0.25, np.float32)


class ScriptedTriton(service_pb2_grpc.GRPCInferenceServiceServicer):
    """`answer(call)` gives the pieces of a reply, or raises an F5ServeError.

    `deployment` adds to its description, as `sample_rate=32_000, steps=10` does. With no `sample_rate` it is like the
    release's server, which states no rate and refuses a request for that output. With `streams_in_chunk`, a
    chunk that asks for parts gets each piece as one, and then an empty last part.
    """

    def __init__(self, answer, **deployment):
        self.answer = answer
        self.deployment = deployment
        self.cancellations = []  # the ids of the calls that a message has cancelled
        self.calls = []
        self.ready = True
        self._endings = {}
        self._parts = {}  # by call id, those that have yet to be fetched
        self._called = threading.Condition()

    def start(self, port=0):
        self._server = grpc.server(ThreadPoolExecutor(512), options=[("grpc.max_receive_message_length", -1)])
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def wait_for_calls(self, count):
        with self._called:
            assert self._called.wait_for(lambda: len(self.calls) >= count, PATIENCE)

    def ServerReady(self, request, context):
        return service_pb2.ServerReadyResponse(ready=self.ready)

    def ServerMetadata(self, request, context):
        return service_pb2.ServerMetadataResponse(version="2.0.0")

    def ModelConfig(self, request, context):
        reply = service_pb2.ModelConfigResponse()
        reply.config.name = request.name
        reply.config.parameters[protocol.DEPLOYMENT_PARAMETER].string_value = json.dumps(
            DEPLOYMENT | Normaliser().describe() | self.deployment
        )
        return reply

    def ModelStatistics(self, request, context):
        return service_pb2.ModelStatisticsResponse()

    def ModelInfer(self, request, context):
        if protocol.CANCEL_CALL in request.parameters:
            self.cancellations.append(call_id := request.parameters[protocol.CANCEL_CALL].string_param)
            self._ending(call_id).set()
            return service_pb2.ModelInferResponse()
        try:
            if protocol.CONTINUE_CALL in request.parameters:
                return self._next_part(request, request.parameters[protocol.CONTINUE_CALL].string_param)
            if protocol.IN_PARTS in request.parameters and self.deployment.get("streams_in_chunk"):
                call_id = request.parameters[protocol.CALL_ID].string_param
                self._parts[call_id] = iter(self.answer(self._receive(request, context, lasts=True)))
                return self._next_part(request, call_id)
            pieces = list(self.answer(self._receive(request, context)))
        except F5ServeError as error:
            code, message = protocol.encode_error(error)
            context.abort(grpc.StatusCode["INVALID_ARGUMENT" if code == "INVALID_ARG" else code], message)
        return self._reply(request, b"".join(piece.tobytes() for piece in pieces))

    def ModelStreamInfer(self, requests, context):
        request = next(requests)
        try:
            for piece in self.answer(self._receive(request, context)):
                yield service_pb2.ModelStreamInferResponse(infer_response=self._reply(request, piece.tobytes()))
        except F5ServeError as error:
            yield service_pb2.ModelStreamInferResponse(error_message=protocol.encode_error(error)[1])
        except CutShort:
            return
        else:
            final = {"parameters": {"triton_final_response": {"bool_param": True}}}
            yield service_pb2.ModelStreamInferResponse(infer_response=final)

    def _next_part(self, request, call_id):
        if call_id not in self._parts:
            raise UnavailableError("no such chunk")
        if (part := next(self._parts[call_id], None)) is None:
            self._ending(call_id).set()
        return self._reply(request, b"" if part is None else part.tobytes(), more=part is not None)

    def _outputs(self, waveform=b"", more=False):
        """The waveform comes last, since Triton promises no order."""
        rate = self.deployment.get("sample_rate")
        outputs = {protocol.OUTPUT_RATE: np.int32(rate).tobytes()} if rate else {}
        if self.deployment.get("streams_in_chunk"):
            outputs[protocol.MORE] = np.int32(more).tobytes()
        return outputs | {protocol.WAVEFORM: waveform}

    def _reply(self, request, waveform, more=False):
        outputs = self._outputs(waveform, more)
        names = [output.name for output in request.outputs] or list(outputs)
        return service_pb2.ModelInferResponse(
            outputs=[{"name": name} for name in names], raw_output_contents=[outputs[name] for name in names]
        )

    def _ending(self, call_id):
        return self._endings.setdefault(call_id, threading.Event())

    def _receive(self, request, context, lasts=False):
        if unknown := {output.name for output in request.outputs} - self._outputs().keys():
            raise InputError(f"unexpected inference output {unknown.pop()!r}")
        tensors = {
            each.name: deserialize_bytes_tensor(raw)
            if each.datatype == "BYTES"
            else np.frombuffer(raw, protocol.DTYPES[each.datatype])
            for each, raw in zip(request.inputs, request.raw_input_contents, strict=True)
        }
        parameters = {
            name: getattr(value, value.WhichOneof("parameter_choice")) for name, value in request.parameters.items()
        }
        call = Call(
            *protocol.read_request(tensors), parameters, self._ending(parameters.pop(protocol.CALL_ID, context))
        )
        if not lasts and not context.add_callback(call.ended.set):
            call.ended.set()
        with self._called:
            self.calls.append(call)
            self._called.notify_all()
        return call


@contextmanager
def scripted_triton(answer=lambda call: [seconds_of_sound()], **deployment):
    triton = ScriptedTriton(answer, **deployment)
    triton.start()
    try:
        yield triton
    finally:
        triton.stop()


def hang(call):
    """An answer that comes only once the call has been cancelled."""
    call.ended.wait(PATIENCE)
    return []


def refuse(error):
    def answer(call):
        raise error

    return answer
