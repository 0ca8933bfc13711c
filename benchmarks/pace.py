"""The words that are heard at each speed, and the cost of a stretch.

    python -m benchmarks.pace words
    python -m benchmarks.pace cost

Each prints its figures as JSON. `words` exits with status 1 if they miss the target.
"""

import json
import time
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

from f5serve import Synthesizer, demo
from f5serve.asr.transcriber import Transcriber
from f5serve.asr.units import units
from f5serve.audio.decode import decode
from f5serve.audio.stretch import stretch
from f5serve.bench.wer import count_errors
from f5serve.bench.workloads import passages
from f5serve.cli.main import main
from f5serve.families.base import Voice

MAX_EXTRA_POINTS = 5
CASES = ("speed=1", "speed=0.5", "speed=0.7", "speed=1.2", "speed=1.5", "speed=2", "streamed=0.5", "duration=2")
HEARD_SECONDS, GAP_SECONDS = 29, 0.5  # Whisper takes as long for 30 s as for one

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def words(
    cases: Annotated[list[str] | None, typer.Argument()] = None,
    model: str = "demo",
    asr_model: str = "openai/whisper-base",
    steps: int = 7,
    first: int = 16,
    count: int = 12,
) -> None:
    """Speak `count` bundled sentences in both demo voices, and compare each case with the first.

    A case is speed=X, streamed=X for a stream at that speed, or duration=X for so many seconds a sentence.
    The natural speeds were chosen on the first ten sentences.
    """
    tts, whisper = Synthesizer.load(model), Transcriber(asr_model)
    texts, rate, rates = passages("sentences")[first : first + count], tts.sample_rate, []
    has_echoed = False
    for case in cases or CASES:
        errors, total, echoes, heard = 0, 0, 0, {}
        for name in demo.VOICES:
            audio, transcript = demo.clip(name)
            voice = tts.voice(audio, transcript)
            clips = [speak(tts, voice, text, case, steps=steps, seed=seed) for seed, text in enumerate(texts)]
            heard[name] = " ".join(whisper.transcribe(part, rate, "en") for part in gathered(clips, rate))
            wrong, expected = count_errors(" ".join(texts), heard[name], "en")
            errors, total = errors + wrong, total + expected
            echoed = set(units(transcript, "en")) - set(units(" ".join(texts), "en"))
            echoes += sum(word in echoed for word in units(heard[name], "en"))
        rates.append(100 * errors / total)
        has_echoed |= echoes > 0
        figures = {"words": total, "word_errors_percent": round(rates[-1], 1), "words_of_the_reference": echoes}
        typer.echo(json.dumps({"case": case, **figures, "heard": heard}))
    raise typer.Exit(0 if max(rates) - rates[0] <= MAX_EXTRA_POINTS and not has_echoed else 1)


@app.command()
def cost(rounds: int = 20) -> None:
    """CPU milliseconds for each second that is heard, by how many times longer the speech is made."""
    samples, rate = decode(demo.clip()[0])
    stretch(samples, rate, rate)  # loads FFmpeg
    figures = {}
    for ratio in (0.25, 0.5, 0.8, 1.7, 3.4):
        lengths = [round(ratio * len(samples)) + 100 * each for each in range(rounds)]
        began = time.process_time()
        for length in lengths:
            stretch(samples, length, rate)
        figures[ratio] = round(1000 * (time.process_time() - began) / (sum(lengths) / rate), 1)
    typer.echo(json.dumps(figures))


def speak(tts: Synthesizer, voice: Voice, text: str, case: str, **options: float) -> np.ndarray:
    kind, _, value = case.partition("=")
    if kind == "streamed":
        return np.concatenate(list(tts.stream(text, voice, speed=float(value), **options)))
    return tts.speak(text, voice, **{kind: float(value)}, **options).samples


def gathered(clips: list[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    held = np.zeros(0, np.float32)
    for clip in clips:
        if len(held) and len(held) + len(clip) > HEARD_SECONDS * rate:
            yield held
            held = held[:0]
        held = np.concatenate([held, clip, np.zeros(round(GAP_SECONDS * rate), np.float32)])
    yield held


if __name__ == "__main__":
    main(app, "python -m benchmarks.pace")
