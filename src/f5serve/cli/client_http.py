"""`client_http.py`: one request over Triton's HTTP port, with the flags of upstream's client."""

from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.flags import flag, with_options
from f5serve.client import protocol
from f5serve.client.address import HTTP_PORT
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
@with_options
def client_http(
    options: Options,
    server_url: Annotated[str, flag("server_url", "Triton's HOST:PORT or URL.")] = f"localhost:{HTTP_PORT}",
    reference_audio: Annotated[
        Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
    ] = None,
    reference_text: Annotated[str | None, flag("reference_text", "The words that the clip says.")] = None,
    target_text: Annotated[str, flag("target_text", "What to say.")] = "Hello there. The server is ready to speak.",
    model_name: Annotated[str, flag("model_name", "The Triton model to call.")] = protocol.MODEL,
    output_audio: Annotated[Path, flag("output_audio", "A .wav, .flac, .mp3, .ogg or .opus file.")] = Path(
        "tests/client_http.wav"
    ),
) -> None:
    """Speak one text through Triton's HTTP port."""
    from f5serve.audio.files import audio_writer
    from f5serve.client.http import speak
    from f5serve.core.clip import read_clip

    clip = read_clip(reference_audio, reference_text)
    with audio_writer(output_audio) as write:
        speech = speak(server_url, target_text, clip, options, model=model_name)
        write(speech.samples)
    typer.echo(f"{output_audio}: {len(speech.samples) / SAMPLE_RATE:.2f} s, seed {speech.seed}")
