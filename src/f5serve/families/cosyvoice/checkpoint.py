"""llm.pt and flow.pt: checked against the configs, and renamed for our own modules."""

from pathlib import Path

import torch

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights, layer, owned
from f5serve.families.cosyvoice.conditioning import BEHIND
from f5serve.families.cosyvoice.config import CODES, FlowSpec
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

DIT, QWEN = "decoder.estimator.", "llm.model.model."
TEXT_EMBEDDING, SPEECH_EMBEDDING, HEAD = f"{QWEN}embed_tokens.weight", "speech_embedding.weight", "llm_decoder.weight"
TEXT_HEAD = "llm.model.lm_head.weight"
_CONVOLUTIONS = ("conv1.0", "conv2.0")
_UNUSED = ("epoch", "step", TEXT_HEAD, DIT + ROTARY_FREQUENCIES)  # training saves the first two among the weights
_ENCODER_NAMES = {
    "pre_lookahead_layer.conv1": "ahead",
    "pre_lookahead_layer.conv2": "behind",
    "spk_embed_affine_layer": "speaker",
    f"{DIT}input_embed.proj": "input",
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
    channels = spec.dit.channels
    dit = time_shapes(spec.dit) | trunk_shapes(spec.dit, 3 * channels, _CONVOLUTIONS)
    return (
        {"input_embedding.weight": (CODES, channels)}
        | layer("spk_embed_affine_layer", channels, spec.speaker_dim)
        | layer("pre_lookahead_layer.conv1", spec.lookahead_dim, channels, spec.lookahead + 1)
        | layer("pre_lookahead_layer.conv2", channels, spec.lookahead_dim, BEHIND + 1)
        | {DIT + name: shape for name, shape in dit.items()}
    )


def decoder_shapes(spec: DecoderSpec) -> Shapes:
    shapes = {TEXT_EMBEDDING: (spec.first_output, spec.dim)} | layer_shapes(spec, QWEN)
    return shapes | dict.fromkeys((SPEECH_EMBEDDING, HEAD), (spec.outputs, spec.dim))


def network(path: Path, spec: FlowSpec) -> Network:
    stock = checked_weights(path, flow_shapes(spec))
    tensors.check_finite(stock, str(path))  # the small encoder's too, so that no engine is built in vain
    dit = {name.removeprefix(DIT): weight for name, weight in stock.items() if name.startswith(DIT)}
    return dit_network(spec.dit, dit, _CONVOLUTIONS)


def encoder_weights(path: Path, spec: FlowSpec) -> Weights:
    """Float32 on the CPU, under the names of `TokenEncoder`."""
    stock = checked_weights(path, flow_shapes(spec))
    own = {name: stock[name].flatten(1) if stock[name].ndim == 3 else stock[name] for name in stock if DIT not in name}
    own[DIT + INPUT_WEIGHT] = stock[DIT + INPUT_WEIGHT][:, spec.dit.channels :]
    own[DIT + INPUT_BIAS] = stock[DIT + INPUT_BIAS]
    tensors.check_finite(own, str(path))
    own["embedding"] = torch.nn.functional.pad(own.pop("input_embedding.weight"), (0, 0, 0, 1))
    return tensors.renamed(own, _ENCODER_NAMES)


def decoder_weights(path: Path, spec: DecoderSpec) -> Weights:
    """As a `LanguageModel` holds them."""
    stock = checked_weights(path, decoder_shapes(spec))
    tensors.check_finite(stock, str(path))
    own = {
        "embed_tokens.weight": torch.cat([stock.pop(TEXT_EMBEDDING), stock.pop(SPEECH_EMBEDDING)]).float(),
        "lm_head.weight": owned(stock.pop(HEAD)),
    }
    return own | {name.removeprefix(QWEN): owned(weight) for name, weight in stock.items()}
