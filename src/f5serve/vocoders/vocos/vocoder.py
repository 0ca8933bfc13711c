"""Vocos's weights on the host."""

from pathlib import Path
from typing import Any

import torch

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in, read_yaml, require, section
from f5serve.checkpoint.digest import file_digest
from f5serve.nn.weights import with_weights
from f5serve.vocoders.base import Vocode, Vocoder
from f5serve.vocoders.vocos.network import VocosNetwork
from f5serve.vocoders.vocos.runner import graphed
from f5serve.vocoders.vocos.spec import VocosSpec

_NAMES = tensors.CONVNEXT_NAMES | {
    "backbone.embed": "embed",
    "backbone.norm": "norm",
    "backbone.convnext": "blocks",
    "backbone.final_layer_norm": "final_norm",
    "head.out": "head",
}
_CONSTANTS = ("feature_extractor.", "head.istft.")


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

    def reference(self) -> VocosNetwork:
        return with_weights(lambda: VocosNetwork(self.spec), self._weights)

    def open(self, device: torch.device) -> Vocode:
        if device.type != "cuda":
            return super().open(device)
        return graphed(self.reference().to(device), self.lost_frames, device)

    def _check_config(self, path: Path) -> None:
        """Refuse a Vocos whose weights load but whose sound would be wrong."""
        document = read_yaml(path)
        with faults_in(f"the vocoder's config {path}"):
            for name, expected in self.spec.stock_config().items():
                part = section(document, name)
                require(part, {"class_path": expected["class_path"]})
                defaults = {"padding": "same"} if name == "head" else {}
                require(defaults | section(part, "init_args"), expected["init_args"])
