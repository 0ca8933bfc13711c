"""The names and shapes of the weights in upstream's DiT, and the sizes that they imply."""

from dataclasses import replace

from f5serve.checkpoint.tensors import Shapes, Weights, convnext_block, count_blocks, dimension, layer
from f5serve.core.errors import InputError
from f5serve.families.f5.spec import ModelSpec

EMBEDDING = "text_embed.text_embed.weight"
SIZES = ("dim", "depth", "heads", "ff_dim", "text_dim", "text_layers", "qk_norm", "long_skip")


def stock_shapes(spec: ModelSpec) -> Shapes:
    dim, text_dim, channels = spec.dim, spec.text_dim, spec.mel.channels
    shapes: Shapes = {EMBEDDING: (spec.vocab_size + 1, text_dim)}
    shapes |= layer("time_embed.time_mlp.0", dim, 256) | layer("time_embed.time_mlp.2", dim, dim)
    for index in range(spec.text_layers):
        block = f"text_embed.text_blocks.{index}"
        shapes |= convnext_block(block, text_dim, 2 * text_dim)
        shapes |= {f"{block}.grn.{name}": (1, 1, 2 * text_dim) for name in ("gamma", "beta")}
    shapes |= layer("input_embed.proj", dim, 2 * channels + text_dim)
    for index in (0, 2):
        shapes |= layer(f"input_embed.conv_pos_embed.conv1d.{index}", dim, dim // 16, 31)
    for index in range(spec.depth):
        block = f"transformer_blocks.{index}"
        shapes |= layer(f"{block}.attn_norm.linear", 6 * dim, dim)
        for name in "qkv":
            shapes |= layer(f"{block}.attn.to_{name}", spec.attention_dim, dim)
        if spec.qk_norm:
            shapes |= {f"{block}.attn.{name}_norm.weight": (spec.head_dim,) for name in "qk"}
        shapes |= layer(f"{block}.attn.to_out.0", dim, spec.attention_dim)
        shapes |= layer(f"{block}.ff.ff.0.0", spec.ff_dim, dim) | layer(f"{block}.ff.ff.2", dim, spec.ff_dim)
    if spec.long_skip:
        shapes["long_skip_connection.weight"] = (dim, 2 * dim)
    return shapes | layer("norm_out.linear", 2 * dim, dim) | layer("proj_out", channels, dim)


def with_sizes_of(weights: Weights, spec: ModelSpec) -> ModelSpec:
    """`spec` with everything that the weights show. They do not show the variant, the upsampling or the tokenizer."""
    if any(name.startswith(("layers.", "audio_embed.")) for name in weights):
        raise InputError("the backbone is UNetT (E2-TTS) or MMDiT, and only DiT is supported")
    return replace(
        spec,
        dim=dimension(weights, "input_embed.proj.weight"),
        depth=count_blocks(weights, "transformer_blocks"),
        heads=dimension(weights, "transformer_blocks.0.attn.to_q.weight") // spec.head_dim,
        ff_dim=dimension(weights, "transformer_blocks.0.ff.ff.0.0.weight"),
        text_dim=dimension(weights, EMBEDDING, 1),
        text_layers=count_blocks(weights, "text_embed.text_blocks"),
        vocab_size=dimension(weights, EMBEDDING) - 1,
        qk_norm=any(name.endswith(("q_norm.weight", "k_norm.weight")) for name in weights),
        long_skip="long_skip_connection.weight" in weights,
    )
