"""The Vocos vocoder."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in, read_yaml, require, section
from f5serve.checkpoint.digest import file_digest
from f5serve.checkpoint.tensors import Shapes, layer
from f5serve.core import limits
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for
from f5serve.nn.mel import MelSpec
from f5serve.nn.weights import with_weights
from f5serve.vocoders.base import Vocode, Vocoder, check_span
from f5serve.vocoders.istft import MAX_MAGNITUDE, InverseStft

MEL = MelSpec(sample_rate=24_000, channels=100, n_fft=1024, win_length=1024, hop_length=256)
EPS = 1e-6

_NAMES = tensors.CONVNEXT_NAMES | {
    "backbone.embed": "embed",
    "backbone.norm": "norm",
    "backbone.convnext": "blocks",
    "backbone.final_layer_norm": "final_norm",
    "head.out": "head",
}
_CONSTANTS = ("feature_extractor.", "head.istft.")


@dataclass(frozen=True)
class VocosSpec:
    """The defaults are charactr/vocos-mel-24khz."""

    dim: int = 512
    ff_dim: int = 1536
    depth: int = 8
    mel: MelSpec = MEL

    def stock_shapes(self) -> Shapes:
        shapes = layer("backbone.embed", self.dim, self.mel.channels, 7) | layer("backbone.norm", self.dim)
        for index in range(self.depth):
            block = f"backbone.convnext.{index}"
            shapes |= tensors.convnext_block(block, self.dim, self.ff_dim) | {f"{block}.gamma": (self.dim,)}
        return shapes | layer("backbone.final_layer_norm", self.dim) | layer("head.out", self.mel.n_fft + 2, self.dim)

    def stock_config(self) -> dict[str, Any]:
        mel = self.mel
        framing = {"n_fft": mel.n_fft, "hop_length": mel.hop_length, "padding": "center"}
        sizes = {"dim": self.dim, "intermediate_dim": self.ff_dim, "num_layers": self.depth}
        return {
            "feature_extractor": {
                "class_path": "vocos.feature_extractors.MelSpectrogramFeatures",
                "init_args": framing | {"sample_rate": mel.sample_rate, "n_mels": mel.channels},
            },
            "backbone": {
                "class_path": "vocos.models.VocosBackbone",
                "init_args": {"input_channels": mel.channels} | sizes,
            },
            "head": {"class_path": "vocos.heads.ISTFTHead", "init_args": framing | {"dim": self.dim}},
        }


class Vocos(Vocoder):
    lost_frames = 1

    def __init__(self, state: dict[str, Any], path: Path, config: Path | None) -> None:
        """`state` is from the file at `path`, under the published names. One that a model carries has no `config`."""
        weights = {name: w for name, w in tensors.only_tensors(state, path).items() if not name.startswith(_CONSTANTS)}
        with faults_in(path if config else f"the vocoder of {path}, which must be a Vocos"):
            self.spec = VocosSpec(
                dim=tensors.dimension(weights, "backbone.embed.weight"),
                ff_dim=tensors.dimension(weights, "backbone.convnext.0.pwconv1.weight"),
                depth=tensors.count_blocks(weights, "backbone.convnext"),
            )
            tensors.check_layout(weights, self.spec.stock_shapes())
        if config:
            self._check_config(config)
        tensors.check_finite(weights, str(path))
        self._weights = tensors.renamed(weights, _NAMES)
        self.mel, self.fingerprint = self.spec.mel, file_digest(path)

    def reference(self) -> "VocosNetwork":
        return with_weights(lambda: VocosNetwork(self.spec), self._weights)

    def open(self, device: torch.device) -> Vocode:
        return _VocosRunner(self.reference().to(device), device)

    def _check_config(self, path: Path) -> None:
        """Refuse a Vocos whose weights load but whose sound would be wrong."""
        document = read_yaml(path)
        with faults_in(f"the vocoder's config {path}"):
            for name, expected in self.spec.stock_config().items():
                part = section(document, name)
                require(part, {"class_path": expected["class_path"]})
                defaults = {"padding": "same"} if name == "head" else {}
                require(defaults | section(part, "init_args"), expected["init_args"])


class VocosBlock(nn.Module):
    """ConvNeXt."""

    def __init__(self, spec: VocosSpec) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(spec.dim, spec.dim, 7, padding=3, groups=spec.dim)
        self.norm = nn.LayerNorm(spec.dim, EPS)
        self.expand = nn.Linear(spec.dim, spec.ff_dim)
        self.contract = nn.Linear(spec.ff_dim, spec.dim)
        self.gamma = nn.Parameter(torch.ones(spec.dim))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gamma * self.contract(F.gelu(self.expand(self.norm(self.depthwise(x.mT).mT))))


class VocosNetwork(nn.Module):
    def __init__(self, spec: VocosSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embed = nn.Conv1d(spec.mel.channels, spec.dim, 7, padding=3)
        self.norm = nn.LayerNorm(spec.dim, EPS)
        self.blocks = nn.ModuleList(VocosBlock(spec) for _ in range(spec.depth))
        self.final_norm = nn.LayerNorm(spec.dim, EPS)
        self.head = nn.Linear(spec.dim, spec.mel.n_fft + 2)
        self.inverse_stft = InverseStft(spec.mel.n_fft, spec.mel.hop_length)

    def forward(self, mel: Tensor, inside: Tensor | None = None) -> Tensor:
        """[batch, channels, frames] to [batch, (frames - 1) * hop].

        `inside`, [batch, frames, 1], is 0 where the mel is padded with zeros. Those frames then change nothing.
        """
        if inside is None:
            inside = torch.ones_like(mel[:, :1]).mT
        x = self.norm(self.embed(mel).mT)
        for block in self.blocks:
            x = block(x * inside)
        log_magnitude, phase = self.head(self.final_norm(x)).chunk(2, dim=-1)
        magnitude = log_magnitude.exp().clamp(max=MAX_MAGNITUDE)
        return self.inverse_stft(torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], dim=-1), inside)


class _VocosRunner:
    """Runs the network as it is on a CPU, and in CUDA graphs on a GPU. Safe to call from several threads."""

    def __init__(self, vocos: VocosNetwork, device: torch.device) -> None:
        self._vocos, self._mel_spec, self._device = vocos, vocos.spec.mel, device
        if self._device.type == "cuda":
            self._lock = threading.Lock()
            self._stream = torch.cuda.Stream(self._device, priority=-1)  # short work, so it goes ahead of the DiT's
            # A row for each frame: its mel, then 1 unless it is padding.
            self._rows = torch.zeros(limits.MAX_FRAMES, self._mel_spec.channels + 1, device=self._device)
            # Pinned, or the driver would copy through a buffer of its own, and could hold up other threads' launches.
            self._host_rows = torch.zeros(self._rows.shape, pin_memory=True)
            self._host_samples = torch.zeros(limits.MAX_FRAMES * self._mel_spec.hop_length, pin_memory=True)
            with torch.cuda.stream(self._stream):
                self._graphs = Graphs(self._run, LENGTH_BUCKETS, self._device)

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        """[channels, frames] to (frames - 1 - start) * hop samples."""
        frames, hop = mel.shape[1], self._mel_spec.hop_length
        check_span(frames, start)
        if self._device.type == "cpu":
            return self._vocos(torch.tensor(mel)[None])[0, start * hop :].numpy()
        bucket, kept = bucket_for(frames, LENGTH_BUCKETS), slice(start * hop, (frames - 1) * hop)
        with self._lock, torch.cuda.stream(self._stream):
            rows = self._host_rows.numpy()
            rows[:frames, :-1], rows[:frames, -1], rows[frames:bucket] = mel.T, 1, 0
            self._rows[:bucket].copy_(self._host_rows[:bucket], non_blocking=True)
            self._host_samples[kept].copy_(self._graphs.replay(frames)[0, kept], non_blocking=True)
            self._stream.synchronize()
            return self._host_samples.numpy()[kept].copy()

    def _run(self, bucket: int) -> Tensor:
        rows = self._rows[None, :bucket]
        # cuDNN would round float32 to TF32, and the phases that Vocos predicts are sensitive to that.
        with torch.backends.cudnn.flags(enabled=False):
            return self._vocos(rows[..., :-1].mT, rows[..., -1:])
