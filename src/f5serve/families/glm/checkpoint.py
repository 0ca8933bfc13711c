"""The model's files of weights: checked, and renamed for our own modules."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

from f5serve.checkpoint import tensors
from f5serve.checkpoint.config import faults_in
from f5serve.checkpoint.tensors import Shapes, Weights, dimension
from f5serve.families.glm.config import MEL, SPEAKER_DIM
from f5serve.families.glm.speech_tokenizer import CODES, WhisperSpec
from f5serve.families.stock_decoder import layer_shapes
from f5serve.families.stock_dit import (
    CONVOLUTIONS,
    INPUT_WEIGHT,
    ROTARY_FREQUENCIES,
    dit_network,
    time_shapes,
    trunk_shapes,
)
from f5serve.families.text_encoder.spec import EMBEDDING, TEXT, TextSpec, text_shapes, text_weights
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.dit import DiTSpec
from f5serve.nn.flow import Network
from f5serve.vocoders.hift import HiFT, HiFTSpec

LLAMA_EMBEDDING, LLAMA_HEAD = "model.embed_tokens.weight", "lm_head.weight"
WHISPER = "model.encoder."
HEAD_DIM = 64
_PREFIXES = {TEXT: "text_emb_layer.", "input_embed.": "emb_concator."}  # F5's, and this model's


class FlowSpec(NamedTuple):
    """The defaults are the published model's."""

    dim: int = 768
    depth: int = 18
    token_dim: int = 512
    rows: int = 100_001  # of the embedding, of which speech tokens use the first

    @property
    def dit(self) -> DiTSpec:
        heads = self.dim // HEAD_DIM
        return DiTSpec(MEL.channels, self.dim, self.depth, heads, HEAD_DIM, 2 * self.dim, 1, speaker_dim=SPEAKER_DIM)

    @property
    def text(self) -> TextSpec:
        return TextSpec(MEL.channels, self.dim, self.token_dim, text_layers=4, vocab_size=CODES, keeps_text=True)

    def shapes(self) -> Shapes:
        """Under F5's names."""
        trunk = trunk_shapes(self.dit, MEL.channels + self.token_dim, CONVOLUTIONS)
        return text_shapes(replace(self.text, vocab_size=self.rows - 1)) | time_shapes(self.dit) | trunk


def published(name: str) -> str:
    """The name in flow.pt of the weight that F5 calls `name`."""
    prefix = next((each for each in _PREFIXES if name.startswith(each)), "")
    return f"estimator.{_PREFIXES.get(prefix, '')}{name.removeprefix(prefix)}"


def read_flow(path: Path) -> tuple[FlowSpec, Weights]:
    """Under F5's names. The file is only mapped, so this is quick at any size."""
    contents = tensors.read_file(path)
    weights = tensors.only_tensors(contents["model"] if isinstance(contents.get("model"), dict) else contents, path)
    weights.pop(published(ROTARY_FREQUENCIES), None)
    with faults_in(path):
        rows, token_dim = (dimension(weights, published(EMBEDDING), axis) for axis in (0, 1))
        depth = tensors.count_blocks(weights, published("transformer_blocks"))
        spec = FlowSpec(dimension(weights, published(INPUT_WEIGHT)), max(depth, 1), token_dim, max(rows, CODES))
        tensors.check_layout(weights, {published(name): shape for name, shape in spec.shapes().items()})
    return spec, {name: weights[published(name)] for name in spec.shapes()}


def network(path: Path) -> Network:
    spec, stock = read_flow(path)
    tensors.check_finite(stock, str(path))  # the small encoder's too, so that no engine is built in vain
    dit = {name: weight for name, weight in stock.items() if not name.startswith(TEXT)}
    return dit_network(spec.dit, dit, CONVOLUTIONS)


def encoder(path: Path) -> tuple[TextSpec, Weights]:
    """For `TextEncoder`, whose first row is a filler that this model does without."""
    spec, stock = read_flow(path)
    stock[EMBEDDING] = F.pad(stock[EMBEDDING][:CODES], (0, 0, 1, 0))
    return spec.text, text_weights(spec.text, stock, str(path))


def llama_shapes(spec: DecoderSpec, *, tied: bool) -> Shapes:
    tables = [LLAMA_EMBEDDING] if tied else [LLAMA_EMBEDDING, LLAMA_HEAD]
    return dict.fromkeys(tables, (spec.inputs, spec.dim)) | layer_shapes(spec, "model.")


def read_llama(shards: list[Path], spec: DecoderSpec, *, tied: bool) -> Weights:
    """Likewise mapped."""
    weights: Weights = {}
    for path in shards:
        weights |= tensors.only_tensors(tensors.read_file(path), path)
    if tied:
        weights.pop(LLAMA_HEAD, None)
    with faults_in(shards[0].parent):
        tensors.check_layout(weights, llama_shapes(spec, tied=tied))
    return weights


def decoder_weights(stock: Weights, spec: DecoderSpec, stop: int) -> Weights:
    """As a `LanguageModel` holds them. Its head keeps only the rows of speech tokens, and then that of the stop."""
    head = stock.get(LLAMA_HEAD, stock[LLAMA_EMBEDDING])
    own = stock | {LLAMA_HEAD: torch.cat([head[spec.first_output :][:CODES], head[stop, None]])}
    return {name.removeprefix("model."): weight.float() for name, weight in own.items()}


def read_whisper(path: Path, spec: WhisperSpec) -> Weights:
    """The file also holds what training needs, and may hold later layers."""
    stock, shapes = tensors.read_file(path), {WHISPER + name: shape for name, shape in spec.shapes().items()}
    weights = tensors.only_tensors({name: stock[name] for name in shapes if name in stock}, path)
    with faults_in(path):
        tensors.check_layout(weights, shapes)
    return {name.removeprefix(WHISPER): weight for name, weight in weights.items()}


def vocoder(path: Path) -> HiFT:
    """It has no config. Upstream's code fixes all but its two widths."""
    weights = tensors.only_tensors(tensors.read_file(path), path)
    with faults_in(path):
        base, cond = dimension(weights, "conv_pre.bias"), dimension(weights, "f0_predictor.classifier.weight", 1)
        spec = HiFTSpec(base_channels=base, cond_channels=cond, causal=False)
    return HiFT(spec, MEL, weights, path)
