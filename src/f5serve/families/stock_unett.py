"""The UNetT's weights under the names that its makers gave them."""

from f5serve.checkpoint.tensors import Shapes, Weights, layer
from f5serve.families.stock_dit import CONVOLUTIONS, SHARED_NAMES, block_shapes, input_shapes, own_weights
from f5serve.nn.flow import Network
from f5serve.nn.unett import UNetTSpec

# A block is a list: its skip's projection, a norm, attention, a norm and the feed-forward.
_PARTS = {"0.weight": "skip.weight", "1.g": "norm.weight", "2.": "attn.", "3.g": "ff_norm.weight", "4.": "ff."}


def unett_shapes(spec: UNetTSpec, conditions: int) -> Shapes:
    """From the input to the output, as `trunk_shapes`. `conditions` is their width."""
    shapes = input_shapes(spec, conditions, CONVOLUTIONS)
    for index in range(spec.depth):
        block = f"layers.{index}"
        if spec.skip == "concat" and index >= spec.depth // 2:
            shapes[f"{block}.0.weight"] = (spec.dim, 2 * spec.dim)
        shapes |= {f"{block}.{part}.g": (spec.dim,) for part in (1, 3)} | block_shapes(spec, f"{block}.2", f"{block}.4")
    return shapes | {"norm_out.g": (spec.dim,)} | layer("proj_out", spec.channels, spec.dim)


def unett_network(spec: UNetTSpec, stock: Weights) -> Network:
    """From weights with these shapes and `time_shapes`."""
    names = SHARED_NAMES | {"norm_out.g": "final_norm.weight"}
    return Network(spec, own_weights(spec, {_as_in_dit(name): stock[name] for name in stock}, CONVOLUTIONS, names))


def _as_in_dit(name: str) -> str:
    if not name.startswith("layers."):
        return name
    _, index, rest = name.split(".", 2)
    part = next(part for part in _PARTS if rest.startswith(part))
    return f"transformer_blocks.{index}.{_PARTS[part]}{rest.removeprefix(part)}"
