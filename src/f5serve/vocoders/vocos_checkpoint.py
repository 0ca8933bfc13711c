"""A Vocos checkpoint, read from the stock layout into the names of our own model."""

from dataclasses import dataclass, field

from f5serve.checkpoint.digest import file_digest
from f5serve.checkpoint.tensors import (
    Shapes,
    Weights,
    check_finite,
    check_layout,
    convnext_block,
    count_blocks,
    dimension,
    layer,
    only_tensors,
    read_file,
    renamed,
)
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.config import check_vocos_config
from f5serve.families.f5.contents import vocoder_in
from f5serve.families.f5.locate import locate_vocoder
from f5serve.families.f5.spec import VocosSpec

_NAMES = {
    "backbone.embed": "embed",
    "backbone.norm": "norm",
    "backbone.convnext": "blocks",
    "backbone.final_layer_norm": "final_norm",
    "dwconv": "depthwise",
    "pwconv1": "expand",
    "pwconv2": "contract",
    "head.out": "head",
}
_CONSTANTS = ("feature_extractor.", "head.istft.")


@dataclass(frozen=True)
class VocoderCheckpoint:
    spec: VocosSpec
    weights: Weights = field(repr=False)  # float32 on the CPU, for model.vocos.Vocos
    fingerprint: str


def load_vocoder(settings: Settings) -> VocoderCheckpoint:
    files = locate_vocoder(settings)
    contents = read_file(files.weights)
    contents = only_tensors(contents if files.config else vocoder_in(contents), files.weights)
    weights = {name: tensor for name, tensor in contents.items() if not name.startswith(_CONSTANTS)}
    try:
        spec = VocosSpec(
            dim=dimension(weights, "backbone.embed.weight"),
            ff_dim=dimension(weights, "backbone.convnext.0.pwconv1.weight"),
            depth=count_blocks(weights, "backbone.convnext"),
        )
        check_layout(weights, vocos_shapes(spec))
    except InputError as error:
        where = files.weights if files.config else f"the vocoder of {files.weights}, which must be a Vocos"
        raise InputError(f"In {where}, {error}") from None
    if files.config:
        check_vocos_config(files.config, spec)
    check_finite(weights, str(files.weights))
    return VocoderCheckpoint(spec, renamed(weights, _NAMES), file_digest(files.weights))


def vocos_shapes(spec: VocosSpec) -> Shapes:
    shapes = layer("backbone.embed", spec.dim, spec.mel.channels, 7) | layer("backbone.norm", spec.dim)
    for index in range(spec.depth):
        block = f"backbone.convnext.{index}"
        shapes |= convnext_block(block, spec.dim, spec.ff_dim) | {f"{block}.gamma": (spec.dim,)}
    return shapes | layer("backbone.final_layer_norm", spec.dim) | layer("head.out", spec.mel.n_fft + 2, spec.dim)
