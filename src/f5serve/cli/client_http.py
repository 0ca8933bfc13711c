"""`client_http.py`: one request over Triton's HTTP port, with the flags of upstream's client."""

from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.clips import ReferenceAudio, ReferenceText, read_clip
from f5serve.cli.flags import flag, with_options
from f5serve.client import protocol
from f5serve.client.address import HTTP_PORT
from f5serve.core.options import Options

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
@with_options
def client_http(
    options: Options,
    server_url: Annotated[str, flag("server_url", "Triton's HOST:PORT or URL.")] = f"localhost:{HTTP_PORT}",
    reference_audio: ReferenceAudio = None,
    reference_text: ReferenceText = None,
    target_text: Annotated[str, flag("target_text", "What to say.")] = "Hello there. The server is ready to speak.",
    model_name: Annotated[str, flag("model_name", "The Triton model to call.")] = protocol.MODEL,
    output_audio: Annotated[Path, flag("output_audio", "A .wav, .flac, .mp3, .ogg or .opus file.")] = Path(
        "tests/client_http.wav"
    ),
) -> None:
    """Speak one text through Triton's HTTP port."""
    from f5serve.audio.files import check_writable
    from f5serve.client.http import speak

    clip = read_clip(reference_audio, reference_text)
    check_writable(output_audio)
    speech = speak(server_url, target_text, clip, options, model=model_name)
    speech.save(output_audio)
    typer.echo(f"{output_audio}: {len(speech.samples) / speech.sample_rate:.2f} s, seed {speech.seed}")
