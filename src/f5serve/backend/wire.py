"""Arrays and errors, to and from the objects of Triton's Python backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from f5serve.client import protocol
from f5serve.client.parts import Part
from f5serve.core.errors import InputError

_RELAYED = "relayed"  # marks one model's calls to another, which the first counts itself


def parameters(request: Any) -> dict[str, Any]:
    try:
        return protocol.read_parameters(request.parameters())
    except UnicodeDecodeError:
        raise InputError("The request's parameters are not valid UTF-8") from None


def request_id(request: Any) -> str:
    try:
        return str(request.request_id())
    except UnicodeDecodeError:
        return ""


def is_direct(parameters: Mapping[str, Any]) -> bool:
    """Whether a call comes from a client."""
    return parameters.get(_RELAYED) is not True


def response(outputs: Mapping[str, np.ndarray]) -> Any:
    return pb.InferenceResponse([pb.Tensor(name, array) for name, array in outputs.items()])


def error_response(error: BaseException) -> Any:
    code, message = protocol.encode_error(error)
    # A message may quote a request, and the backend takes only valid Unicode.
    message = message.encode(errors="replace").decode()
    return pb.InferenceResponse(error=pb.TritonError(message, getattr(pb.TritonError, code)))


def cancelled_response() -> Any:
    return pb.InferenceResponse(error=pb.TritonError("The request was cancelled", pb.TritonError.CANCELLED))


def call(
    model: str,
    inputs: Mapping[str, np.ndarray],
    parameters: protocol.Parameters | None = None,
    outputs: Sequence[str] = (protocol.WAVEFORM,),
) -> Any:
    """Another model's response, through BLS. It blocks, without the GIL, and cannot be cancelled.

    With no `outputs` named, it has all that the model has.
    """
    carried = {name: value for name, value in (parameters or {}).items() if name != protocol.PRIORITY}  # BLS has none
    reply = pb.InferenceRequest(
        model_name=model,
        inputs=[pb.Tensor(name, array) for name, array in inputs.items()],
        requested_output_names=list(outputs),
        parameters={**carried, _RELAYED: True},
        preferred_memory=pb.PreferredMemory(pb.TRITONSERVER_MEMORY_CPU, 0),
    ).exec()
    if reply.has_error():
        raise protocol.decode_error(reply.error().message())
    return reply


def waveform(reply: Any) -> np.ndarray:
    tensor = pb.get_output_tensor_by_name(reply, protocol.WAVEFORM)
    return (tensor.as_numpy() if tensor.is_cpu() else _from_gpu(tensor)).reshape(-1)


def part(reply: Any) -> Part:
    more = pb.get_output_tensor_by_name(reply, protocol.MORE)
    return Part(waveform(reply), more is not None and bool(more.as_numpy().any()))


def _from_gpu(tensor: Any) -> np.ndarray:
    """The tensorrt backend may answer in GPU memory, whatever was preferred."""
    import torch  # the stream model, which never gets here, runs without it

    samples = torch.from_dlpack(tensor.to_dlpack())
    # On a stream of its own, or the copy would wait for the DiT's steps.
    with torch.cuda.stream(torch.cuda.Stream(samples.device) if samples.is_cuda else None):
        return samples.to("cpu", copy=True).numpy()
