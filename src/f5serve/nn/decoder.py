"""The speech-token language model: one decoder for Qwen2 and Llama."""

from dataclasses import dataclass, field

from torch import Tensor

from f5serve.nn.sampling import Sampling


@dataclass(frozen=True)
class DecoderSpec:
    inputs: int  # rows of the embedding
    outputs: int  # rows of the head
    first_output: int  # output i is fed back as input `first_output + i`
    dim: int
    depth: int
    heads: int
    kv_heads: int
    head_dim: int
    ff_dim: int
    qkv_bias: bool
    head_bias: bool
    rope_base: float
    eps: float


@dataclass(frozen=True)
class LanguageModel:
    """All that a token generator is built from."""

    spec: DecoderSpec
    sampling: Sampling
    # Float32 on the CPU, named as transformers does but without its "model.": `embed_tokens.weight`,
    # `layers.0.self_attn.q_proj.weight` and so on, `norm.weight` and `lm_head.weight`.
    weights: dict[str, Tensor] = field(repr=False)
