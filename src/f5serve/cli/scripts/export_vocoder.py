"""scripts/export_vocoder_to_onnx.py"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.flags import flag
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.core.writing import drafting

log = logging.getLogger(__name__)

app = typer.Typer(add_completion=False)


@app.command()
def export(
    vocoder: Annotated[
        str, flag("vocoder", "vocos for the model's own, bigvgan, a folder or hf://org/repo.")
    ] = "vocos",
    output_path: Annotated[Path, typer.Option(help="The file to write.")] = Path("vocos_vocoder.onnx"),
    model: Annotated[str, flag("model", "The model whose vocoder is exported.")] = Settings.model,
) -> None:
    """Export Vocos or BigVGAN to ONNX, from `mel` to `waveform`."""
    with needs_extra("server", "Exporting the vocoder"):
        from f5serve.engine.tensorrt.export import export_vocoder
        from f5serve.families.registry import open_family
        from f5serve.vocoders.bigvgan import BigVGAN

    loaded = open_family(Settings(model=model, vocoder=None if vocoder == "vocos" else vocoder)).vocoder
    loaded.check_exportable()
    if vocoder == "vocos" and isinstance(loaded, BigVGAN):
        log.warning("Exporting BigVGAN, not Vocos: --vocoder vocos means the model's own, and %s needs BigVGAN", model)
    with drafting(output_path) as draft:
        export_vocoder(loaded, draft)
    typer.echo(f"Wrote {output_path}")
