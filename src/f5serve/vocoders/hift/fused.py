"""HiFT on its own kernels, in CUDA graphs."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.core import limits
from f5serve.nn.graphs import LENGTH_BUCKETS, bucket_for
from f5serve.vocoders.base import check_span
from f5serve.vocoders.convolutional import kernels
from f5serve.vocoders.convolutional.choice import FusedVocode
from f5serve.vocoders.convolutional.launch import POINTWISE, Rows, convolve, join
from f5serve.vocoders.convolutional.layers import Activation, Chain, Layer, Peaks, aligned, chain, layer, leaky_relu
from f5serve.vocoders.graphed import replayer
from f5serve.vocoders.hift.network import POST_SLOPE, HiFTNetwork
from f5serve.vocoders.hift.windows import WINDOW_FRAMES, PlainRunner, windows

_BUCKET_FRAMES = 64


@dataclass(frozen=True)
class _Stage:
    up: Layer
    down: Layer
    source: Chain
    blocks: Chain
    after: Activation


class FusedDecoder:
    """The convolutions. `dtype` is that of the inner ones' inputs. Sums, residuals and Snake are always in float32."""

    def __init__(self, network: Any, peaks: Peaks, dtype: torch.dtype) -> None:
        self._spec, self._dtype = network.spec, dtype
        self._convolve = partial(convolve, dtype=dtype)
        before = [leaky_relu(self._spec.lrelu_slope, peaks[up], dtype) for up in network.ups]
        before.append(leaky_relu(POST_SLOPE, peaks[network.conv_post], torch.float32))
        self._pre, self._after_pre = layer([network.conv_pre], None, torch.float32), before[0]
        self._post = layer([network.conv_post], peaks, torch.float32)
        self._stages = [
            _Stage(
                layer([network.ups[index]], peaks, dtype),
                layer([network.source_downs[index]], None, torch.float32),
                chain([network.source_resblocks[index].steps()], peaks, dtype),
                chain([block.steps() for block in network.blocks(index)], peaks, dtype),
                before[index + 1],
            )
            for index in range(len(network.ups))
        ]

    def __call__(self, mel: Tensor, source: Tensor, frames: Tensor, bucket: int) -> Tensor:
        """From the mel and the source's STFT, as [1, rows, aligned channels], to the output's STFT."""
        rows = Rows(frames, bucket, 1)
        x = self._convolve(mel, self._pre, rows, then=self._after_pre)
        for stage, rate in zip(self._stages, self._spec.upsample_rates, strict=True):
            upsampled = rows.empty(1, stage.up.weight.shape[2])
            self._convolve(x, stage.up, rows, upsampled)
            rows = Rows(frames, bucket, rows.rate * rate, int(stage is self._stages[-1]))
            branches, _, width = stage.blocks[0][0].table.shape

            excitation = rows.empty(1, width)
            x = self._convolve(source, stage.down, rows, excitation, then=stage.source[0][0])
            self._blocks(x, excitation, stage.source, rows)

            grid, sizes = rows.pointwise_grid(width), (*rows.arguments, width, branches)
            kept, x = rows.empty(branches, width), rows.empty(branches, width, self._dtype)
            kernels.fork[grid](upsampled, excitation, stage.blocks[0][0].table, kept, x, *sizes, **POINTWISE)
            self._blocks(x, kept, stage.blocks, rows)
            x = join(kept, stage.after, rows)
        self._convolve(x, self._post, rows, result := rows.empty(1, self._post.weight.shape[2]))
        return result[..., : self._spec.n_fft + 2]

    def _blocks(self, x: Tensor, kept: Tensor, steps: Chain, rows: Rows) -> None:
        """`x` is the first Snake of `kept`, to which every second convolution is added."""
        for index, (_, each) in enumerate(steps):
            then = steps[index + 1][0] if index + 1 < len(steps) else None
            x = self._convolve(x, each, rows, kept if index % 2 else None, adds=bool(index % 2), then=then)


class FusedRunner(FusedVocode):
    """One graph finds the pitch of the whole mel, and another decodes each window.

    On a CPU, the kernels need their compiler's interpreter.
    """

    _plain: PlainRunner

    def __init__(self, plain: PlainRunner, peaks: Peaks, dtype: torch.dtype) -> None:
        self.dtype, self._plain, self._lock = dtype, plain, threading.Lock()
        self._network: HiFTNetwork = plain.network
        self._decoder = FusedDecoder(self._network, peaks, dtype)
        spec, device, pinned = self._network.spec, plain.device, plain.device.type == "cuda"
        widest = spec.context + WINDOW_FRAMES + spec.lookahead
        buckets = range(_BUCKET_FRAMES, widest + _BUCKET_FRAMES, _BUCKET_FRAMES)

        rows = limits.MAX_FRAMES + buckets[-1]  # so that a bucket may start at any frame
        self._mel = torch.zeros(rows, aligned(self._network.mel.channels), device=device)
        self._levels = self._network.m_source.levels(torch.zeros(1, limits.MAX_FRAMES, device=device))
        self._length = torch.ones((), dtype=torch.int32, device=device)
        self._first, self._frames = self._window = torch.tensor([0, 1], dtype=torch.int32, device=device)
        self._host_mel = torch.zeros(self._mel.shape, pin_memory=pinned)
        self._host_windows = torch.zeros(
            limits.MAX_FRAMES // WINDOW_FRAMES + 1, 2, dtype=torch.int32, pin_memory=pinned
        )
        self._host_samples = torch.zeros(limits.MAX_FRAMES * spec.hop, pin_memory=pinned)
        self._find_levels = replayer(self._run_pitch, LENGTH_BUCKETS, device)
        self._decode = replayer(self._run_window, buckets, device)

    def run(self, mel: np.ndarray, start: int = 0) -> np.ndarray:
        (channels, frames), spec, stream = mel.shape, self._network.spec, self._plain.stream
        check_span(frames, start)
        padded, made = bucket_for(frames, LENGTH_BUCKETS), 0
        with self._lock, torch.inference_mode(), torch.cuda.stream(stream):
            rows = self._host_mel.numpy()
            rows[:frames, :channels], rows[frames:padded] = mel.T, 0
            self._mel[:padded].copy_(self._host_mel[:padded], non_blocking=True)
            self._length.fill_(frames)
            self._find_levels(frames)
            for index, window in enumerate(windows(spec, frames, start)):
                self._host_windows.numpy()[index] = window.first, window.frames
                self._window.copy_(self._host_windows[index], non_blocking=True)
                samples = self._decode(window.frames)[0, window.kept]
                self._host_samples[made : made + len(samples)].copy_(samples, non_blocking=True)
                made += len(samples)
            if stream is not None:
                stream.synchronize()
            return self._host_samples.numpy()[:made].copy()

    def _run_pitch(self, bucket: int) -> Tensor:
        mel = self._mel[None, :bucket, : self._network.mel.channels].mT
        return self._levels[..., :bucket].copy_(self._network.levels(mel, self._length))

    def _run_window(self, bucket: int) -> Tensor:
        network, spec, device = self._network, self._network.spec, self._mel.device
        index = self._first + torch.arange(bucket, device=device)
        source = network.m_source.spectrum(self._levels, self._first, self._frames, bucket)
        source = F.pad(source, (0, aligned(source.shape[2]) - source.shape[2]))
        x = self._decoder(self._mel[None, index], source, self._frames, bucket)
        inside = torch.arange(x.shape[1], device=device)[None, :, None] <= self._frames * spec.rows
        return network.samples(x.where(inside, 0.0), inside)
