"""The standard request as a client sends it: a prompt of 500 frames once trimmed, and 600 new frames."""

import io

import soundfile

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.audio.reference import prepare_reference
from f5serve.client.manifest import Entry
from f5serve.core.limits import FRAME_RATE, SAMPLE_RATE

PROMPT_FRAMES = 500
NEW_FRAMES = 600
STANDARD_SECONDS = NEW_FRAMES / FRAME_RATE
_TEXT = "The last boat leaves the harbor at sunset, so we should be there early."


def standard_entry() -> Entry:
    """The bundled clip is slowed until the server's own trimming leaves just the prompt's frames."""
    audio, transcript = demo.clip()
    samples, rate = decode(audio)
    stretched_rate = SAMPLE_RATE
    for _ in range(50):
        stretched = resample(samples, rate, stretched_rate)
        frames = prepare_reference(stretched, SAMPLE_RATE, transcript).pace.frames
        if frames == PROMPT_FRAMES:
            file = io.BytesIO()
            soundfile.write(file, stretched, SAMPLE_RATE, "FLOAT", format="WAV")
            return Entry("standard", transcript, file.getvalue(), _TEXT)
        stretched_rate = round(stretched_rate * (PROMPT_FRAMES / frames) ** 0.7)  # damped: trimming moves in steps
    raise AssertionError(f"No stretch of {audio} trims to {PROMPT_FRAMES} frames")
