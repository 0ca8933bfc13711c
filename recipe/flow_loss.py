"""The DiT's loss. The weights live in upstream's modules, and are run here in a form that compiles and captures."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recipe.data import VOCAB, Pool
from recipe.device import CUDA, bfloat16, fused

FRAMES_PER_STEP = 24_000 if CUDA else 2_200
PHONEME_BLOCK = 5  # whose output must name each frame's phoneme, which teaches the alignment much sooner


def flow_loss(dit: Any, pool: Pool) -> Tensor:
    frames, batch = pool.frames, FRAMES_PER_STEP // pool.frames
    mel, tokens, token_of_frame, phonemes = pool.draw(batch)
    time, noise = torch.rand(batch) ** 1.4, torch.randn_like(mel)
    hidden = (torch.arange(frames) >= torch.rand(batch, 1) * 0.65 * frames)[..., None]
    keep_text = torch.rand(batch, 1) > 0.12
    keep_audio = keep_text & (torch.rand(batch, 1) > 0.1)
    x, prompt = noise.lerp(mel, time[:, None, None]), mel * ~hidden * keep_audio[..., None]
    with bfloat16():
        text = _encode_text(dit.text_embed, tokens, token_of_frame, keep_text)
        velocity, middle = _run_dit(dit, dit.input_embed(x, prompt, text).float(), dit.time_embed(time))
        logits = dit.phoneme_head(F.layer_norm(middle, middle.shape[-1:]))
    flow = ((velocity.float() - (mel - noise)).square() * hidden).sum() / (hidden.sum() * mel.shape[-1])
    return flow + 0.15 * F.cross_entropy(logits.float().flatten(0, 1), phonemes.flatten())


def _encode_text(encoder: Any, tokens: Tensor, token_of_frame: Tensor, keep_text: Tensor) -> Tensor:
    inside = (tokens != 0)[..., None]
    embedded = F.one_hot(tokens * keep_text, len(VOCAB) + 1).float() @ encoder.text_embed.weight
    text = (embedded + encoder.freqs_cis[: tokens.shape[1]]) * inside
    for block in encoder.text_blocks:
        text = _run_text_block(block, text, inside)
    return text.gather(1, token_of_frame[..., None].expand_as(text))


@fused
def _run_text_block(block: Any, text: Tensor, inside: Tensor) -> Tensor:
    return block(text) * inside


def _run_dit(dit: Any, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    angles = (torch.arange(x.shape[1])[:, None] * dit.rotary_embed.inv_freq)[:, None]
    cos, sin, outputs = angles.cos(), angles.sin(), []
    for block in dit.transformer_blocks:
        outputs.append(x := _run_block(block, x, time, cos, sin))
    return dit.proj_out(dit.norm_out(x, time)), outputs[PHONEME_BLOCK]


@fused
def _run_block(block: Any, x: Tensor, time: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    shift, scale, gate, ff_shift, ff_scale, ff_gate = block.attn_norm.linear(F.silu(time))[:, None].chunk(6, -1)
    normed, attention = block.attn_norm.norm(x) * (1 + scale) + shift, block.attn
    layers = attention.to_q, attention.to_k, attention.to_v
    query, key, value = (layer(normed).unflatten(-1, (attention.heads, -1)) for layer in layers)
    query, key = _rotated(query, cos, sin), _rotated(key, cos, sin)
    attn_out = F.scaled_dot_product_attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    x = x + gate * attention.to_out[0](attn_out.transpose(1, 2).flatten(2))
    return x + ff_gate * block.ff(block.ff_norm(x) * (1 + ff_scale) + ff_shift)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2).to(x.dtype)
