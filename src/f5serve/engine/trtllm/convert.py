"""Write a network as TensorRT-LLM's config.json and rank0.safetensors, for the network in patch/."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from f5serve.core import limits
from f5serve.core.errors import InputError, SetupError
from f5serve.core.fields import check_choice
from f5serve.engine.trtllm import fp8
from f5serve.nn.dit import DiTSpec
from f5serve.nn.flow import Network

ARCHITECTURE = "F5ServeDiT"
FORMAT_VERSION = 1
DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}


def supported_spec(network: Network) -> DiTSpec:
    """Raises SetupError unless the network in patch/ can run it."""
    spec = network.spec
    if not isinstance(spec, DiTSpec):
        raise SetupError("it runs only the DiT, and this model has another network. Use tensorrt or torch")
    if spec.block:
        raise SetupError("its attention plugin has no block mask, which this model streams by. Use tensorrt or torch")
    if spec.speaker_dim:
        raise SetupError("it has no modulation by speaker, which this model needs. Use tensorrt or torch")
    return spec


def convert(network: Network, folder: Path, dtype: str, peaks: Mapping[str, float] | None = None) -> None:
    """The layers in `peaks`, from `fp8.measure_peaks`, are stored in FP8. The conditioning runs beside the engine."""
    check_choice("dtype", dtype, tuple(DTYPES))
    weights = {name: _stored(name, weight, dtype) for name, weight in network.weights.items()}
    config = _config(supported_spec(network), dtype)
    if peaks:
        for layer, peak in peaks.items():
            weights |= fp8.quantised(layer, network.weights[f"{layer}.weight"], peak, DTYPES[dtype])
        config["quantization"] = {"quant_algo": "FP8", "exclude_modules": _other_linears(network.weights, peaks)}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "rank0.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    # safetensors makes a file for its owner alone, which a builder in a container could not read.
    shutil.copymode(folder / "config.json", folder / "rank0.safetensors")


def _stored(name: str, weight: Tensor, dtype: str) -> Tensor:
    """TensorRT-LLM keeps a 1-D convolution as a 2-D one that is one wide."""
    stored = (weight[..., None] if weight.ndim == 3 else weight).to(DTYPES[dtype]).contiguous()
    if not stored.isfinite().all():
        raise InputError(
            f"the weight {name} reaches {weight.abs().max():g}, which does not fit {dtype}. Use bfloat16 or float32"
        )
    return stored


def _other_linears(weights: Mapping[str, Tensor], quantised: Mapping[str, float]) -> list[str]:
    linears = (name.removesuffix(".weight") for name, weight in weights.items() if weight.ndim == 2)
    return sorted(set(linears) - set(quantised))


def _config(spec: DiTSpec, dtype: str) -> dict[str, Any]:
    return {
        "architecture": ARCHITECTURE,
        "dtype": dtype,
        "hidden_size": spec.dim,
        "num_hidden_layers": spec.depth,
        "num_attention_heads": spec.heads,
        "head_size": spec.head_dim,
        "intermediate_size": spec.ff_dim,
        "max_position_embeddings": limits.MAX_FRAMES,
        "qk_layernorm": spec.qk_norm,
        "mapping": {"world_size": 1, "tp_size": 1, "pp_size": 1},
        # TensorRT-LLM passes keys that it does not know on to the network.
        "format_version": FORMAT_VERSION,
        "mel_channels": spec.channels,
        "rotated_heads": spec.rotated,
        "long_skip": spec.long_skip,
    }
