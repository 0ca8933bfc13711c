"""What a gateway's job routes and their client agree on."""

import base64
import io

import soundfile

from f5serve.core.clip import Clip

MODEL_PATH, VOICE_PATH, CHUNK_PATH = "/v1/jobs/model", "/v1/jobs/voice", "/v1/jobs/chunk"
CLIP_ID = "X-Clip-Id"  # the header by whose value later chunks may name this chunk's clip
CLIP_NOT_FOUND = "clip_not_found"  # the code of the refusal once that clip has been forgotten


def exact_wav(clip: Clip) -> bytes:
    """A file that decodes to the very same samples, as a chunk's key needs."""
    file = io.BytesIO()
    soundfile.write(file, clip.samples, clip.rate, format="WAV", subtype="FLOAT")
    return file.getvalue()


def clip_fields(clip: Clip) -> dict[str, str]:
    """As a speech request holds an inline clip."""
    return {"reference_audio": base64.b64encode(exact_wav(clip)).decode(), "reference_text": clip.transcript}
