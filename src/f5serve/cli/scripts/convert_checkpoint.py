"""scripts/convert_checkpoint.py, with the flags that upstream's has had."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from f5serve.cli.flags import flag_help
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.extras import needs_extra
from f5serve.core.fields import check_choice, check_range
from f5serve.core.settings import SETTINGS, Settings
from f5serve.core.writing import drafting

CUSTOM = "F5TTS_Custom"
LAST_TRAINED = "ckpts/model_last.pt"

app = typer.Typer(add_completion=False)


def _option(name: str, help: str, *aliases: str) -> Any:
    return typer.Option(f"--{name}", *aliases, help=help)


def _setting(name: str, more: str = "") -> Any:
    return _option(name, f"{flag_help(SETTINGS[name])} {more}".strip())


def _size(name: str) -> Any:
    return _option(name, "Not needed. If given, it must agree with the weights.")


@app.command()
def convert_checkpoint(
    checkpoint: Annotated[
        str | None,
        _option(
            "pytorch_ckpt", f"{SETTINGS['model'].help} By default, --model_name's or {LAST_TRAINED}.", "--timm_ckpt"
        ),
    ] = None,
    output_dir: Annotated[Path, _option("output_dir", "The folder to write.")] = Path("tllm_checkpoint"),
    model_name: Annotated[str, _option("model_name", "The stock model that it is a fine-tune of.")] = CUSTOM,
    dtype: Annotated[str, _option("dtype", "float16, bfloat16 or float32.")] = "float16",
    fp8_linear: Annotated[bool, _option("fp8_linear", "Store the blocks' linear layers in FP8.")] = False,
    variant: Annotated[str | None, _setting("variant")] = None,
    config: Annotated[str | None, _setting("config")] = None,
    vocab: Annotated[str | None, _setting("vocab", "Needed for --fp8_linear, and to measure the variant.")] = None,
    weights: Annotated[str, _setting("weights")] = Settings.weights,
    tp_size: Annotated[int, _option("tp_size", "Must be 1.")] = 1,
    cp_size: Annotated[int, _option("cp_size", "Must be 1.")] = 1,
    pp_size: Annotated[int, _option("pp_size", "Must be 1.")] = 1,
    workers: Annotated[int, _option("workers", "Has no effect, since there is one rank.")] = 1,
    pe_attn_head: Annotated[int | None, _option("pe_attn_head", "How many heads are rotated: 1 in v0.")] = None,
    text_mask_padding: Annotated[str | None, _option("text_mask_padding", "true in v1, false in v0.")] = None,
    hidden_size: Annotated[int | None, _size("hidden_size")] = None,
    depth: Annotated[int | None, _size("depth")] = None,
    num_heads: Annotated[int | None, _size("num_heads")] = None,
    dim_head: Annotated[int | None, _size("dim_head")] = None,
    ff_mult: Annotated[float | None, _size("ff_mult")] = None,
    text_dim: Annotated[int | None, _size("text_dim")] = None,
    conv_layers: Annotated[int | None, _size("conv_layers")] = None,
) -> None:
    """Write a checkpoint as TensorRT-LLM's config.json and rank0.safetensors, for the network in patch/."""
    _check_one_rank(tp_size=tp_size, cp_size=cp_size, pp_size=pp_size)
    with needs_extra("server", "Converting a checkpoint"):
        from safetensors import SafetensorError

        from f5serve.engine.trtllm.convert import DTYPES, convert
        from f5serve.engine.trtllm.fp8 import measure_peaks
        from f5serve.families.f5.family import F5
        from f5serve.families.f5.spec import STOCK_SPECS
        from f5serve.families.f5.variant import settle_variant
        from f5serve.nn.device import resolve_device

    check_choice("--model_name", model_name, (*STOCK_SPECS, CUSTOM))
    stock = None if model_name == CUSTOM else model_name
    settings = Settings(
        model=checkpoint or stock or LAST_TRAINED,
        variant=variant or _implied_variant(pe_attn_head, text_mask_padding),
        config=config or stock,
        vocab=vocab,
        weights=weights,
    )
    check_choice("--dtype", dtype, tuple(DTYPES))
    if pe_attn_head in (None, 1):  # any other count is neither variant
        with suppress(F5ServeError):  # only measuring needs a vocabulary, and loading reports every other fault
            settings = settle_variant(settings)
    family = F5(settings)
    if (spec := family.checkpoint.spec).backbone != "DiT":
        raise InputError(f"{family.name} is a {spec.backbone}, and patch/ has only the DiT. Use tensorrt or torch")
    network = family.load_network()
    _check_sizes(
        hidden_size=(hidden_size, spec.dim),
        depth=(depth, spec.depth),
        num_heads=(num_heads, spec.heads),
        dim_head=(dim_head, spec.head_dim),
        ff_mult=(ff_mult, spec.ff_dim / spec.dim),
        text_dim=(text_dim, spec.text_dim),
        conv_layers=(conv_layers, spec.text_layers),
    )
    if pe_attn_head is not None:
        check_range("--pe_attn_head", pe_attn_head, (1, spec.heads), whole=True)
        network = replace(network, spec=replace(spec.dit, rotated=pe_attn_head))
    peaks = None
    if fp8_linear:
        peaks = measure_peaks(family, network, spec.mel, resolve_device(settings), family.checkpoint.vocabulary.encode)
    with drafting(output_dir, is_folder=True) as draft:
        try:
            convert(network, draft, dtype, peaks)
        except SafetensorError as error:  # as it reports a full disk
            raise InputError(f"Cannot write {output_dir}: {error}") from error
    typer.echo(f"Wrote {output_dir}")


def _check_one_rank(**sizes: int) -> None:
    for name, size in sizes.items():
        if size != 1:
            raise InputError(
                f"--{name} must be 1, not {size}. The model fits one GPU, and replicas scale better than splitting "
                "it does: run one server on each GPU"
            )


def _implied_variant(pe_attn_head: int | None, text_mask_padding: str | None) -> str | None:
    """Upstream takes a model for v1 unless told otherwise. Here one of its two flags has to say so."""
    if text_mask_padding is not None:
        check_choice("--text_mask_padding", text_mask_padding.lower(), ("true", "false"))
    if pe_attn_head is not None:
        return "v0"
    return "v1" if str(text_mask_padding).lower() == "true" else None


def _check_sizes(**sizes: tuple[float | None, float]) -> None:
    for name, (given, found) in sizes.items():
        if given is not None and given != found:
            raise InputError(f"--{name} is {given:g}, but the checkpoint's is {found:g}. Sizes can be left out")
