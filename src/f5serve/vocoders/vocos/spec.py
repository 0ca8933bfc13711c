"""A Vocos's sizes, and the shapes and config that its makers would publish for them."""

from dataclasses import dataclass
from typing import Any

from f5serve.checkpoint import tensors
from f5serve.checkpoint.tensors import Shapes, layer
from f5serve.nn.mel import MelSpec

MEL = MelSpec(sample_rate=24_000, channels=100, n_fft=1024, win_length=1024, hop_length=256)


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
