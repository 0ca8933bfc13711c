"""The standard request, on which servers and engines are timed: a prompt of 5.3 s, and 6.4 s of new speech."""

import io

import soundfile

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.client.manifest import Utterance
from f5serve.core.clip import Clip
from f5serve.streaming.model_info import F5_TTS, ModelInfo

PROMPT_SECONDS, NEW_SECONDS = 500 / F5_TTS.frame_rate, 600 / F5_TTS.frame_rate
# With the transcript's comma gone, their bytes are in the frames' proportion, so F5 makes them all and stretches none.
TEXT = "The last boat leaves the harbour at sunset, so we should be there early."


def standard_utterance(info: ModelInfo) -> Utterance:
    """The bundled clip is slowed until the server's own trimming leaves the prompt's frames, or as near as it can."""
    audio, transcript = demo.clip()
    (samples, rate), transcript = decode(audio), transcript.replace(",", "")
    stretched_rate, wanted = info.sample_rate, int(round(PROMPT_SECONDS * info.frame_rate, 3))
    for _ in range(50):
        clip = Clip(resample(samples, rate, stretched_rate), info.sample_rate, transcript)
        frames = round(info.pace(clip).seconds * info.frame_rate)
        if frames == wanted:
            break
        stretched_rate = round(stretched_rate * (wanted / frames) ** 0.7)  # damped: trimming moves in steps
    file = io.BytesIO()
    soundfile.write(file, clip.samples, clip.rate, "FLOAT", format="WAV")
    return Utterance("standard", transcript, file.getvalue(), TEXT)
