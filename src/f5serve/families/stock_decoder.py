"""A language model's config and weights as transformers saves them, for Qwen2 and Llama."""

from dataclasses import replace
from pathlib import Path

from f5serve.checkpoint.config import faults_in, number, read_json, require
from f5serve.checkpoint.tensors import Shapes
from f5serve.core.errors import InputError
from f5serve.nn.decoder import DecoderSpec


def read_decoder_spec(path: Path, model_type: str, stock: DecoderSpec) -> DecoderSpec:
    """`stock` with the sizes that the file gives. `inputs` is its vocabulary's, and the head is left to the family."""
    given = read_json(path)
    with faults_in(path):
        require(given, {"model_type": model_type, "hidden_act": "silu", "rope_scaling": None})
        require(given, {"use_sliding_window": False, "attention_bias": stock.qkv_bias, "mlp_bias": False})
        if isinstance(rope := given.get("rope_parameters"), dict):  # as newer releases of transformers save it
            require(rope, {"rope_type": "default"})
            given |= rope
        dim, heads = number(given, "hidden_size", stock.dim), number(given, "num_attention_heads", stock.heads)
        if heads % (kv_heads := number(given, "num_key_value_heads", stock.kv_heads)):
            raise InputError(f"num_attention_heads is {heads}, which {kv_heads} key and value heads do not divide")
        return replace(
            stock,
            inputs=number(given, "vocab_size", stock.inputs),
            dim=dim,
            depth=number(given, "num_hidden_layers", stock.depth),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=number(given, "head_dim", dim // heads),
            ff_dim=number(given, "intermediate_size", stock.ff_dim),
            rope_base=number(given, "rope_theta", float(stock.rope_base)),
            eps=number(given, "rms_norm_eps", stock.eps, least=0),
        )


def read_added_tokens(path: Path) -> dict[str, int]:
    """From a tokenizer_config.json."""
    given = read_json(path)
    try:
        return {token["content"]: int(at) for at, token in given["added_tokens_decoder"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} has no added_tokens_decoder that gives each added token's id") from None


def layer_shapes(spec: DecoderSpec, prefix: str) -> Shapes:
    """All but the embedding and the head. Without `prefix`, these are the names that a `LanguageModel` holds."""
    dim, attention_dim, kv_dim = spec.dim, spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    unbiased = {
        "self_attn.o_proj": (dim, attention_dim),
        "mlp.gate_proj": (spec.ff_dim, dim),
        "mlp.up_proj": (spec.ff_dim, dim),
        "mlp.down_proj": (dim, spec.ff_dim),
        "input_layernorm": (dim,),
        "post_attention_layernorm": (dim,),
    }
    shapes: Shapes = {f"{prefix}norm.weight": (dim,)}
    for block in (f"{prefix}layers.{index}" for index in range(spec.depth)):
        for name, rows in {"q": attention_dim, "k": kv_dim, "v": kv_dim}.items():
            shapes[f"{block}.self_attn.{name}_proj.weight"] = (rows, dim)
            if spec.qkv_bias:
                shapes[f"{block}.self_attn.{name}_proj.bias"] = (rows,)
        shapes |= {f"{block}.{name}.weight": shape for name, shape in unbiased.items()}
    return shapes
