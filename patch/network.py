"""f5serve.nn.dit as a TensorRT-LLM 1.2 network, under the same weight names, for `trtllm-build --model_cls_file`.

Sequences lie end to end. Every index comes in as a tensor, and f5serve.engine.tensorrt.signature lists them.
The builder runs this file as a top-level module, so its imports are absolute.
"""

import math
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from tensorrt_llm import functional as F
from tensorrt_llm._common import default_net
from tensorrt_llm.functional import Tensor
from tensorrt_llm.layers import Conv1d, LayerNorm, Linear, RmsNorm
from tensorrt_llm.models import MODEL_MAP
from tensorrt_llm.models.modeling_utils import PretrainedConfig, PretrainedModel
from tensorrt_llm.module import Module, ModuleList

from f5serve.core.limits import MAX_FRAMES
from f5serve.engine.tensorrt.signature import AXES, OUTPUT, SHARED_INPUTS, axis_ranges
from f5serve.engine.trtllm.convert import ARCHITECTURE, FORMAT_VERSION
from f5serve.nn.dit import EPS, POSITION_GROUPS, TIME_FEATURES, position_angles
from f5serve.nn.layout import GAP

INPUTS = (*SHARED_INPUTS, "lengths", "longest")


def time_features(time: Tensor) -> Tensor:
    """[sequences] to [sequences, TIME_FEATURES], in float32."""
    half = TIME_FEATURES // 2
    rates = np.exp(np.arange(half) * -(math.log(10_000) / (half - 1))).astype(np.float32)
    angles = F.unsqueeze(time * 1000.0, 1) * F.constant(rates[None])
    return F.concat([F.sin(angles), F.cos(angles)], dim=1)


class Rotary:
    """Rotates neighbouring channels as pairs, in float32, by each frame's position in its own sequence."""

    def __init__(self, position: Tensor, config: PretrainedConfig) -> None:
        angles = position_angles(torch.arange(MAX_FRAMES), config.head_size).repeat_interleave(2, dim=1)[:, None]
        signs = torch.tensor([-1.0, 1.0]).repeat(config.head_size // 2)
        # [frames, 1, head_size]
        self.cos = F.index_select(F.constant(angles.cos().numpy()), 0, position)
        self.sin = F.index_select(F.constant((signs * angles.sin()).numpy()), 0, position)
        self.partner = F.constant(np.arange(config.head_size, dtype=np.int32) ^ 1)
        rotated = np.arange(config.num_attention_heads) < config.rotated_heads
        self.rotated = None if rotated.all() else F.constant(rotated.reshape(1, -1, 1))

    def __call__(self, x: Tensor) -> Tensor:
        """[frames, heads, head_size]"""
        wide = F.cast(x, "float32")
        rotated = F.cast(wide * self.cos + F.index_select(wide, 2, self.partner) * self.sin, x.dtype)
        return rotated if self.rotated is None else F.where(self.rotated, rotated, x)


class PositionConvolutions(Module):
    def __init__(self, dim: int, dtype: str) -> None:
        super().__init__()
        self.first = Conv1d(dim, dim, 2 * GAP + 1, padding=GAP, groups=POSITION_GROUPS, dtype=dtype)
        self.second = Conv1d(dim, dim, 2 * GAP + 1, padding=GAP, groups=POSITION_GROUPS, dtype=dtype)

    def forward(self, x: Tensor, spaced_frame: Tensor, spaced_filled: Tensor, spaced_row: Tensor) -> Tensor:
        spaced = F.unsqueeze(F.transpose(F.index_select(x, 0, spaced_frame), 0, 1), 0)
        zero = F.cast(F.constant(np.zeros(1, np.float32)), x.dtype)
        for convolution in (self.first, self.second):
            spaced = convolution(F.where(spaced_filled, spaced, zero))
            spaced = spaced * F.tanh(F.softplus(spaced, beta=1.0, threshold=20.0))  # Mish
        return F.index_select(F.transpose(F.squeeze(spaced, 0), 0, 1), 0, spaced_row)


class Block(Module):
    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        dim, dtype = config.hidden_size, config.dtype
        self.heads, self.head_size = config.num_attention_heads, config.head_size
        self.norm = LayerNorm(dim, eps=EPS, elementwise_affine=False, dtype=dtype)
        self.modulation = Linear(dim, 6 * dim, dtype=dtype)
        self.qkv = Linear(dim, 3 * self.heads * self.head_size, dtype=dtype)
        self.q_norm = RmsNorm(self.head_size, eps=EPS, dtype=dtype) if config.qk_layernorm else None
        self.k_norm = RmsNorm(self.head_size, eps=EPS, dtype=dtype) if config.qk_layernorm else None
        self.out = Linear(self.heads * self.head_size, dim, dtype=dtype)
        self.ff_in = Linear(dim, config.intermediate_size, dtype=dtype)
        self.ff_out = Linear(config.intermediate_size, dim, dtype=dtype)

    def forward(
        self, x: Tensor, time: Tensor, sequence: Tensor, rotate: Rotary, lengths: Tensor, longest: Tensor
    ) -> Tensor:
        modulation = F.index_select(self.modulation(time), 0, sequence)
        shift, scale, gate, ff_shift, ff_scale, ff_gate = F.chunk(modulation, 6, dim=1)
        qkv = self.qkv(self.norm(x) * (scale + 1.0) + shift)
        # In a view, 0 keeps the size that the axis had.
        query, key, value = F.chunk(F.view(qkv, [0, 3 * self.heads, self.head_size]), 3, dim=1)
        if self.q_norm is not None and self.k_norm is not None:
            query, key = self.q_norm(query), self.k_norm(key)
        qkv = F.view(F.concat([rotate(query), rotate(key), value], dim=1), [0, 3 * self.heads * self.head_size])
        # The plugin divides its scores by q_scaling and by the root of the head size.
        attn_out = F.bert_attention(qkv, lengths, self.heads, self.head_size, q_scaling=1.0, max_input_length=longest)
        x = x + gate * self.out(attn_out)
        return x + ff_gate * self.ff_out(F.gelu(self.ff_in(self.norm(x) * (ff_scale + 1.0) + ff_shift)))


class F5ServeDiT(PretrainedModel):
    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config)
        if (version := getattr(config, "format_version", None)) != FORMAT_VERSION:
            raise ValueError(
                f"This network reads checkpoints of format {FORMAT_VERSION}, and config.json has {version}. "
                "Convert the model again with this f5serve's scripts/convert_checkpoint.py"
            )
        dim, dtype = config.hidden_size, config.dtype
        self.time_in = Linear(TIME_FEATURES, dim, dtype=dtype)
        self.time_out = Linear(dim, dim, dtype=dtype)
        self.input = Linear(config.mel_channels, dim, bias=False, dtype=dtype)
        self.position = PositionConvolutions(dim, dtype)
        self.blocks = ModuleList([Block(config) for _ in range(config.num_hidden_layers)])
        self.long_skip = Linear(2 * dim, dim, bias=False, dtype=dtype) if config.long_skip else None
        self.norm = LayerNorm(dim, eps=EPS, elementwise_affine=False, dtype=dtype)
        self.final_modulation = Linear(dim, 2 * dim, dtype=dtype)
        self.output = Linear(dim, config.mel_channels, dtype=dtype)

    def prepare_inputs(self, max_batch_size: int, max_num_tokens: int, **_: Any) -> dict[str, Tensor]:
        if not default_net().plugin_config.remove_input_padding:
            raise ValueError("This network takes sequences end to end. Leave out --remove_input_padding disable")
        config, ranges = self.config, axis_ranges(max_batch_size, max_num_tokens)
        dtypes = {"x": "float32", "condition": config.dtype, "time": "float32", "spaced_filled": "bool"}
        widths = {"x": config.mel_channels, "condition": config.hidden_size}
        inputs = {}
        for name in INPUTS:
            # One entry a profile for each axis. TensorRT takes axes of one name to be of one size.
            axes: dict[str, list[Any]] = OrderedDict((axis, [list(ranges[axis])]) for axis in AXES[name])
            shape = [-1] * len(axes)
            if name in widths:
                axes[f"{name}_width"] = [widths[name]]
                shape.append(widths[name])
            inputs[name] = Tensor(name=name, dtype=dtypes.get(name, "int32"), shape=shape, dim_range=axes)
        return inputs

    def forward(
        self,
        x: Tensor,
        condition: Tensor,
        time: Tensor,
        sequence: Tensor,
        position: Tensor,
        spaced_row: Tensor,
        spaced_frame: Tensor,
        spaced_filled: Tensor,
        lengths: Tensor,
        longest: Tensor,
    ) -> Tensor:
        dtype = self.config.dtype
        time = F.silu(self.time_out(F.silu(self.time_in(F.cast(time_features(time), dtype)))))
        rotate = Rotary(position, self.config)

        x = self.input(F.cast(x, dtype)) + condition
        x = first = x + self.position(x, spaced_frame, spaced_filled, spaced_row)
        for block in self.blocks:
            x = block(x, time, sequence, rotate, lengths, longest)
        if self.long_skip is not None:
            x = self.long_skip(F.concat([x, first], dim=1))
        scale, shift = F.chunk(F.index_select(self.final_modulation(time), 0, sequence), 2, dim=1)
        velocity = self.output(self.norm(x) * (scale + 1.0) + shift)
        velocity.mark_output(OUTPUT, "float32")
        return velocity


# The builder looks config.json's architecture up here, even when it is given the class.
MODEL_MAP[ARCHITECTURE] = F5ServeDiT
