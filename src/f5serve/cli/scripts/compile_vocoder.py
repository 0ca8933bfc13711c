"""scripts/export_vocos_trt.sh. It uses TensorRT's Python API, since its wheels have no trtexec."""

from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.main import main
from f5serve.core.extras import needs_extra
from f5serve.core.writing import drafting

app = typer.Typer(add_completion=False)


@app.command()
def compile_vocoder(
    onnx_path: Annotated[Path, typer.Argument(help="From export_vocoder_to_onnx.py.", exists=True, dir_okay=False)],
    engine_path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("vocoder.plan"),
) -> None:
    """Build the vocoder's plan for this GPU, for Triton's tensorrt backend."""
    with needs_extra("tensorrt", "Building the vocoder's plan"):
        from f5serve.engine.tensorrt.build import compile_plan
        from f5serve.engine.tensorrt.vocoder import PROFILE

    with drafting(engine_path) as draft:
        compile_plan(onnx_path, PROFILE, draft)
    typer.echo(f"Wrote {engine_path}")


if __name__ == "__main__":
    main(app, "export_vocos_trt.sh")
