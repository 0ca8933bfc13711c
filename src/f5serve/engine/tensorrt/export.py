"""Export a flow network and the vocoder to ONNX. Precision is in the graph, since TensorRT builds it strongly typed."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from f5serve.core.extras import needs_extra
from f5serve.engine.networks import RUNNERS
from f5serve.engine.tensorrt.signature import AXES, OUTPUT, SHARED_INPUTS, layout_inputs
from f5serve.nn.flow import Network, NetworkSpec
from f5serve.nn.layout import Indices, Layout
from f5serve.vocoders.base import Vocoder

OPSET = 18
# Far below any score, and trained models' reach millions. Unlike -inf, it cannot make a NaN.
MASKED = -1e30
DIT_INPUTS = (*SHARED_INPUTS, "padded_row", "padded_frame", "padded_filled")
VOCODER_INPUT, VOCODER_OUTPUT = "mel", "waveform"


def dit_inputs(spec: NetworkSpec | None) -> tuple[str, ...]:
    return (*DIT_INPUTS[:-1], "padded_visible") if spec and spec.block else DIT_INPUTS


class PaddedNetwork(nn.Module):
    """A network on `dit_inputs`. Its frames stay end to end everywhere but in attention.

    The plain model's `forward` must take x, condition, time, `Indices` and an `Attend`, as the DiT's does.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.dit, self._streams = network.plain(), bool(network.spec.block)

    def forward(
        self,
        x: Tensor,
        condition: Tensor,
        time: Tensor,
        sequence: Tensor,
        position: Tensor,
        spaced_row: Tensor,
        spaced_frame: Tensor,
        spaced_filled: Tensor,
        padded_row: Tensor,
        padded_frame: Tensor,
        padded_keys: Tensor,
    ) -> Tensor:
        """Each input is named, since PyTorch 2.9 cannot export `*args` that share an axis."""
        # Indexing exports as GatherND, which takes only int64.
        indices = Indices(sequence.long(), position, spaced_row.long(), spaced_frame.long(), spaced_filled)
        padded_row, padded_frame, padded_keys = self.tokens(
            indices, padded_row.long(), padded_frame.long(), padded_keys
        )
        if self._streams:
            places = torch.arange(padded_keys.shape[1], dtype=torch.int32, device=x.device)
            mask = torch.where(places < padded_keys[:, :, None], 0.0, MASKED)[:, None]
        else:
            mask = torch.where(padded_keys, 0.0, MASKED)[:, None, None]

        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            # Written out as the pattern that TensorRT fuses: scaled queries, GEMM, mask, softmax, GEMM.
            # Trained models' scores pass float16's range, so all up to the softmax is in float32.
            query, key, value = (part[padded_frame].transpose(1, 2) for part in (query, key, value))
            scores = (query.float() * query.shape[-1] ** -0.5) @ key.float().mT
            attn_out = (scores + mask).softmax(dim=-1).to(value.dtype) @ value
            return attn_out.transpose(1, 2).flatten(0, 1)[padded_row]

        return self.dit(x, condition, time, indices, attend)

    def tokens(self, indices: Indices, row: Tensor, frame: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The three padded inputs, for the tokens that attention takes."""
        return row, frame, keys


class PaddedUNetT(PaddedNetwork):
    def tokens(self, indices: Indices, row: Tensor, frame: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each padded sequence gains its time token, which lies after all frames, as its first."""
        sequences = torch.arange(frame.shape[0], device=frame.device)
        return (
            torch.cat([row + indices.sequence + 1, sequences * (frame.shape[1] + 1)]),
            torch.cat([row.shape[0] + sequences[:, None], frame], dim=1),
            torch.cat([keys[:, :1], keys], dim=1),
        )


def export_dit(network: Network, dtype: torch.dtype, path: Path) -> None:
    spec, layout = network.spec, Layout((5, 7, 11))
    example = layout_inputs(layout, spec.block, spec.reach) | {
        "x": torch.zeros(layout.frames, spec.channels),
        "condition": torch.zeros(layout.frames, spec.condition_dim, dtype=dtype),
        "time": torch.zeros(len(layout.lengths)),
    }
    module = resolve_name(RUNNERS[type(spec)].graph)(network).to(dtype)
    inputs = {name: example[name] for name in dit_inputs(spec)}
    axes = tuple(dict(enumerate(AXES[name])) for name in inputs)
    _export(module, inputs, axes, OUTPUT, path)


def export_vocoder(vocoder: Vocoder, path: Path) -> None:
    """`mel` [batch, channels, frames] to `waveform` [batch, samples], in float32."""
    inputs = {VOCODER_INPUT: torch.zeros(2, vocoder.mel.channels, 16)}
    _export(vocoder.reference(), inputs, ({0: "batch", 2: "frames"},), VOCODER_OUTPUT, path)


def _export(module: nn.Module, inputs: Mapping[str, Tensor], axes: tuple[Any, ...], output: str, path: Path) -> None:
    with needs_extra("onnx", "Exporting to ONNX"):
        import_module("onnxscript")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own insides, and about axes that share a name
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=axes,
            opset_version=OPSET,
            dynamo=True,
            external_data=False,
            verbose=False,
        )
