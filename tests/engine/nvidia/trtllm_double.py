"""The TensorRT-LLM calls that patch/ makes, evaluated at once in PyTorch.

Arguments, defaults and weight shapes are TensorRT-LLM's. So is the strictness: a strongly typed network converts no
type by itself, a constant is read as a bare pointer, and a layer with no dtype is float32.
"""

import json
import math
import runpy
import sys
from collections import OrderedDict
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from tests.engine.nvidia.tensorrt_double import Program

network = SimpleNamespace(plugin_config=SimpleNamespace(remove_input_padding=True), inputs={}, outputs={})


def _dtype(dtype):
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, dtype or "float32")


def _same_type(*values):
    assert len({value.dtype for value in values}) == 1, f"types differ: {[value.dtype for value in values]}"
    return values


class Tensor:
    def __init__(self, name=None, dtype=None, shape=None, dim_range=None):
        assert isinstance(dim_range, OrderedDict) and all(len(profiles) == 1 for profiles in dim_range.values())
        self.axes = {axis: (size,) * 3 if isinstance(size, int) else tuple(size) for axis, (size,) in dim_range.items()}
        for size, (least, usual, most) in zip(shape, self.axes.values(), strict=True):
            assert 0 <= least <= usual <= most and (size == -1 or size == least == most)
        self.dtype, network.inputs[name] = _dtype(dtype), self

    def _operands(self, other):
        return _same_type(self.value, other.value if isinstance(other, Tensor) else self.value.new_tensor(other))

    def __add__(self, other):
        return _of(torch.add(*self._operands(other)))

    def __mul__(self, other):
        return _of(torch.mul(*self._operands(other)))

    def mark_output(self, name=None, dtype=None):
        network.outputs[name] = cast(self, dtype or self.dtype).value


def _of(value):
    tensor = object.__new__(Tensor)
    tensor.value, tensor.dtype = value, value.dtype
    return tensor


def _widened(function):
    """Kernels compute in float32 and round their result once."""
    return lambda input: _of(function(input.value.float()).to(input.dtype))


def constant(ndarray):
    assert ndarray.flags.c_contiguous and ndarray.dtype != "float64"
    return _of(torch.from_numpy(ndarray))


def cast(input, dtype):
    return _of(input.value.to(_dtype(dtype)))


def view(input, shape, zero_is_placeholder=True):
    sizes = [input.value.shape[axis] if size == 0 and zero_is_placeholder else size for axis, size in enumerate(shape)]
    return _of(input.value.reshape(sizes))


def index_select(input, dim, index):
    assert index.value.ndim == 1 and dim >= 0
    return _of(input.value.index_select(dim, index.value))


def chunk(tensor, chunks, dim=0):
    assert tensor.value.shape[dim] % chunks == 0
    return [_of(part) for part in tensor.value.chunk(chunks, dim)]


def bert_attention(tensor, input_lengths, num_heads, head_size, q_scaling, *, max_input_length=None):
    assert input_lengths.dtype == max_input_length.dtype == torch.int32
    assert tensor.value.shape[1:] == (3 * num_heads * head_size,)
    lengths, scale, attn_out = input_lengths.value.tolist(), 1 / (q_scaling * math.sqrt(head_size)), []
    assert max(lengths) <= len(max_input_length.value)
    for sequence in tensor.value.float().split(lengths):
        query, key, value = sequence.view(1, -1, 3, num_heads, head_size).permute(2, 0, 3, 1, 4)
        attn_out.append(nn.functional.scaled_dot_product_attention(query, key, value, scale=scale)[0].transpose(0, 1))
    return _of(torch.cat(attn_out).flatten(1).to(tensor.dtype))


functional = SimpleNamespace(
    **{call.__name__: call for call in (Tensor, constant, cast, view, index_select, chunk, bert_attention)},
    sin=_widened(torch.sin),
    cos=_widened(torch.cos),
    tanh=_widened(torch.tanh),
    silu=_widened(nn.functional.silu),
    gelu=_widened(lambda x: nn.functional.gelu(x, approximate="tanh")),
    softplus=lambda input, beta, threshold: _widened(lambda x: nn.functional.softplus(x, beta, threshold))(input),
    unsqueeze=lambda input, axis: _of(input.value.unsqueeze(axis)),
    squeeze=lambda input, dim: _of(input.value.squeeze(dim)),
    transpose=lambda input, dim0, dim1: _of(input.value.transpose(dim0, dim1)),
    concat=lambda inputs, dim=0: _of(torch.cat(_same_type(*(part.value for part in inputs)), dim)),
    where=lambda condition, left, right: _of(torch.where(condition.value, *left._operands(right))),
)


class Layer(nn.Module):
    def declare(self, dtype, **shapes):
        for name, shape in shapes.items():
            self.register_buffer(name, shape and torch.empty(shape, dtype=_dtype(dtype)))


class Linear(Layer):
    def __init__(self, in_features, out_features, bias=True, dtype=None):
        super().__init__()
        self.dtype = _dtype(dtype)
        self.declare(dtype, weight=(out_features, in_features), bias=(out_features,) if bias else None)

    def quantise(self):
        self.declare("float8_e4m3fn", weight=self.weight.shape)
        self.declare("float32", weights_scaling_factor=(1,), activation_scaling_factor=(1,))

    def forward(self, x):
        assert x.dtype == self.dtype
        x, weight = x.value.float(), self.weight.float()
        if self.weight.dtype == torch.float8_e4m3fn:
            scale = self.activation_scaling_factor.to(self.dtype)
            x = (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
            weight = weight * self.weights_scaling_factor.to(self.dtype)
        gemm = (x @ weight.T).to(self.dtype)
        return _of(gemm if self.bias is None else gemm + self.bias)


class Conv1d(Layer):
    def __init__(self, in_channels, out_channels, kernel_size, *, padding=0, groups=1, dtype=None):
        super().__init__()
        self.options = {"padding": padding, "groups": groups}
        self.declare(dtype, weight=(out_channels, in_channels // groups, kernel_size, 1), bias=(out_channels,))

    def forward(self, input):
        assert input.value.ndim == 3 and input.dtype == self.weight.dtype
        weight, bias = self.weight[..., 0].float(), self.bias.float()
        return _widened(lambda x: nn.functional.conv1d(x, weight, bias, **self.options))(input)


class LayerNorm(Layer):
    def __init__(self, normalized_shape, eps=1e-5, elementwise_affine=True, dtype=None):
        super().__init__()
        assert not elementwise_affine, "this double has no weights for it"
        self.forward = _widened(lambda x: nn.functional.layer_norm(x, (normalized_shape,), eps=eps))


class RmsNorm(Layer):
    def __init__(self, normalized_shape, *, eps=1e-6, dtype=None):
        super().__init__()
        self.normalise = _widened(lambda x: nn.functional.rms_norm(x, (normalized_shape,), eps=eps))
        self.declare(dtype, weight=(normalized_shape,))

    def forward(self, x):
        return self.normalise(x) * _of(self.weight)


class PretrainedModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config


def _run_network_file(path):
    models = SimpleNamespace(MODEL_MAP={})
    modules = {
        "": SimpleNamespace(functional=functional),
        ".functional": functional,
        "._common": SimpleNamespace(default_net=lambda: network),
        ".layers": SimpleNamespace(Conv1d=Conv1d, LayerNorm=LayerNorm, Linear=Linear, RmsNorm=RmsNorm),
        ".models": models,
        ".models.modeling_utils": SimpleNamespace(PretrainedConfig=SimpleNamespace, PretrainedModel=PretrainedModel),
        ".module": SimpleNamespace(Module=nn.Module, ModuleList=nn.ModuleList),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, f"tensorrt_llm{name}", module)
        return runpy.run_path(path, run_name="models"), models.MODEL_MAP


def _load(model_class, folder, model_map):
    config = json.loads((folder / "config.json").read_text())
    assert model_map[config["architecture"]] is model_class
    model = model_class(SimpleNamespace(**config))
    if quantization := config.get("quantization"):
        assert quantization["quant_algo"] == "FP8"
        for name, layer in model.named_modules():
            if isinstance(layer, Linear) and not any(fnmatchcase(name, g) for g in quantization["exclude_modules"]):
                layer.quantise()
    weights = load_file(folder / "rank0.safetensors")
    # TensorRT-LLM only warns of an extra name or another dtype. Either is a fault here.
    assert {name: (w.shape, w.dtype) for name, w in weights.items()} == {
        name: (w.shape, w.dtype) for name, w in model.state_dict().items()
    }
    model.load_state_dict(weights)
    return model


def trtllm_build(words):
    """The program that trtllm-build would make from these arguments."""
    flags = {flag.removeprefix("--"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    names, model_map = _run_network_file(flags["model_cls_file"])
    model = _load(names[flags["model_cls_name"]], Path(flags["checkpoint_dir"]), model_map)
    sizes = {name: int(flags[name]) for name in ("max_batch_size", "max_seq_len", "max_num_tokens", "opt_num_tokens")}
    network.inputs = declared = {}
    arguments = model.prepare_inputs(**sizes, max_input_len=1024, use_cache=True, max_beam_width=1)

    def run(values):
        lengths = {}
        for name, tensor in declared.items():
            tensor.value = values[name]
            for axis, size in zip(tensor.axes, tensor.value.shape, strict=True):
                assert lengths.setdefault(axis, size) == size, f"axes named {axis} differ"
        model(**arguments)
        return network.outputs.pop("velocity")

    inputs = {name: (tensor.dtype, list(tensor.axes.values())) for name, tensor in declared.items()}
    return Program(inputs, "velocity", lambda shapes: shapes["x"], run)
