"""llm.pt and flow.pt: checked against the configs, and renamed for our own modules."""

from pathlib import Path

import torch

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights, layer
from f5serve.families.cosyvoice.config import MEL, FlowSpec
from f5serve.families.cosyvoice.encoder import BEHIND
from f5serve.families.cosyvoice.estimator import estimator_shapes, unet_network
from f5serve.families.cosyvoice.stock_conformer import EMBEDDING, conformer_shapes, conformer_weights
from f5serve.families.cosyvoice.version import CODES
from f5serve.families.stock_decoder import layer_shapes
from f5serve.families.stock_dit import (
    INPUT_BIAS,
    INPUT_WEIGHT,
    ROTARY_FREQUENCIES,
    dit_network,
    time_shapes,
    trunk_shapes,
)
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.flow import Network
from f5serve.nn.unet import UNetSpec

ESTIMATOR, QWEN = "decoder.estimator.", "llm.model.model."
TEXT_EMBEDDING, SPEECH_EMBEDDING, HEAD = f"{QWEN}embed_tokens.weight", "speech_embedding.weight", "llm_decoder.weight"
MARKERS, HEAD_BIAS = "llm_embedding.weight", "llm_decoder.bias"  # CosyVoice 2's
TEXT_HEAD = "llm.model.lm_head.weight"
_CONVOLUTIONS = ("conv1.0", "conv2.0")
_UNUSED = ("epoch", "step", TEXT_HEAD, ESTIMATOR + ROTARY_FREQUENCIES)  # training saves the first two among the weights
_ENCODER_NAMES = {
    "pre_lookahead_layer.conv1": "ahead",
    "pre_lookahead_layer.conv2": "behind",
    "spk_embed_affine_layer": "speaker",
    f"{ESTIMATOR}input_embed.proj": "input",
}


def read_weights(path: Path) -> Weights:
    """Mapped into memory, and so quick at any size."""
    contents = tensors.read_file(path)
    return tensors.only_tensors({name: value for name, value in contents.items() if name not in _UNUSED}, path)


def checked_weights(path: Path, shapes: Shapes) -> Weights:
    weights = read_weights(path)
    with faults_in(path):
        tensors.check_layout(weights, shapes)
    return weights


def flow_shapes(spec: FlowSpec) -> Shapes:
    dim, estimator = spec.token_dim, spec.estimator
    lookahead = "encoder.pre_lookahead_layer" if spec.conformer else "pre_lookahead_layer"
    if isinstance(estimator, UNetSpec):
        shapes = estimator_shapes(estimator)
    else:
        shapes = time_shapes(estimator) | trunk_shapes(estimator, 3 * MEL.channels, _CONVOLUTIONS)
    return (
        {EMBEDDING: (CODES, dim)}
        | layer("spk_embed_affine_layer", MEL.channels, spec.speaker_dim)
        | layer(f"{lookahead}.conv1", spec.lookahead_dim, dim, spec.lookahead + 1)
        | layer(f"{lookahead}.conv2", dim, spec.lookahead_dim, BEHIND + 1)
        | (conformer_shapes(spec.conformer, MEL.channels) if spec.conformer else {})
        | {ESTIMATOR + name: shape for name, shape in shapes.items()}
    )


def decoder_shapes(spec: DecoderSpec) -> Shapes:
    shapes = {TEXT_EMBEDDING: (spec.first_output, spec.dim)} | layer_shapes(spec, QWEN)
    shapes |= dict.fromkeys((SPEECH_EMBEDDING, HEAD), (spec.outputs, spec.dim))
    if markers := spec.inputs - spec.first_output - spec.outputs:
        shapes[MARKERS] = (markers, spec.dim)
    return shapes | ({HEAD_BIAS: (spec.outputs,)} if spec.head_bias else {})


def network(path: Path, spec: FlowSpec) -> Network:
    stock = checked_weights(path, flow_shapes(spec))
    tensors.check_finite(stock, str(path))  # the encoder's too, so that no engine is built in vain
    own = {name.removeprefix(ESTIMATOR): weight for name, weight in stock.items() if name.startswith(ESTIMATOR)}
    if isinstance(spec.estimator, UNetSpec):
        return unet_network(spec.estimator, own)
    return dit_network(spec.estimator, own, _CONVOLUTIONS)


def encoder_weights(path: Path, spec: FlowSpec) -> Weights:
    """Float32 on the CPU, under the names of its `TokenEncoder`."""
    stock = checked_weights(path, flow_shapes(spec))
    own = {name: each.flatten(1) if each.ndim == 3 else each for name, each in stock.items() if ESTIMATOR not in name}
    if not spec.conformer:
        own[ESTIMATOR + INPUT_WEIGHT] = stock[ESTIMATOR + INPUT_WEIGHT][:, MEL.channels :]
        own[ESTIMATOR + INPUT_BIAS] = stock[ESTIMATOR + INPUT_BIAS]
    tensors.check_finite(own, str(path))
    if spec.conformer:
        own = conformer_weights(spec.conformer, own)
    own["embedding"] = torch.nn.functional.pad(own.pop(EMBEDDING), (0, 0, 0, 1))
    return tensors.renamed(own, _ENCODER_NAMES)


def decoder_weights(path: Path, spec: DecoderSpec) -> Weights:
    """As a `LanguageModel` holds them."""
    stock = checked_weights(path, decoder_shapes(spec))
    tensors.check_finite(stock, str(path))
    tables = [stock.pop(name) for name in (TEXT_EMBEDDING, SPEECH_EMBEDDING, MARKERS) if name in stock]
    return {"embed_tokens.weight": torch.cat(tables).float()} | tensors.renamed(
        stock, {QWEN: "", "llm_decoder": "lm_head"}
    )
