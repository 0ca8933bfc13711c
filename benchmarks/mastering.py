"""The time and memory of mastering a long file, and how near a request comes to its loudness.

    python -m benchmarks.mastering file --hours 10 --suffix .m4b
    python -m benchmarks.mastering requests

Each prints its figures as JSON.
"""

import io
import json
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from f5serve import demo
from f5serve.audio.decode import decode, ffmpeg_blocks
from f5serve.audio.encode import encode
from f5serve.audio.files import audio_writer
from f5serve.audio.limiter import Limiter
from f5serve.audio.loudness import Meter
from f5serve.audio.mastering import Mastering
from f5serve.audio.tags import Tags
from f5serve.bench.workloads import passages
from f5serve.cli.main import main
from f5serve.streaming.levels import CEILING

CHAPTER_SECONDS = 1_200

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def file(
    hours: float = 1,
    suffix: str = ".m4b",
    loudness: float = -19,
    sample_rate: int | None = None,
    bit_rate: int | None = None,
) -> None:
    """The bundled clips in turn, at random levels and with random pauses. It needs 400 MB of disk an hour."""
    clips, rng, tags = [decode(demo.clip(name)[0]) for name in demo.VOICES], np.random.default_rng(0), Tags("Benchmark")
    rate, seconds, began = clips[0][1], 0.0, time.process_time()
    with TemporaryDirectory(dir=".") as folder:
        path = Path(folder, f"book{suffix}")
        with audio_writer(path, rate, Mastering(loudness, sample_rate, bit_rate), tags) as write:
            while seconds < 3_600 * hours:
                if seconds >= CHAPTER_SECONDS * len(tags.chapters):
                    tags.chapters.append((seconds, f"Chapter {len(tags.chapters) + 1}"))
                samples = np.pad(clips[rng.integers(2)][0] * rng.uniform(0.7, 1.4), (0, rng.integers(rate)))
                write(samples)
                seconds += len(samples) / rate
        cost = {
            "cpu_s": round(time.process_time() - began),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        }
        with path.open("rb") as written:
            print(json.dumps({"hours": hours, **cost, **_measured(ffmpeg_blocks(written))}))


@app.command()
def requests(model: str = "demo", loudness: float = -19, texts: int = 4) -> None:
    """The least and the most that each figure came to, for each bundled voice."""
    from f5serve import Synthesizer  # PyTorch would count in the memory of `file`

    tts = Synthesizer.load(model)
    for name in demo.VOICES:
        voice, rows, rate = tts.voice(*demo.clip(name)), dict[str, list[dict[str, float]]](), tts.sample_rate
        for seed, text in enumerate(passages("paragraphs")[:texts]):
            whole = tts.speak(text, voice, seed=seed, loudness=loudness).samples
            pieces = list(tts.stream(text, voice, seed=seed, loudness=loudness))
            for kind, samples in {"whole": whole, "stream": np.concatenate(pieces)}.items():
                rows.setdefault(kind, []).append(_measured(iter([(samples[:, None], rate)])))
            for format in ("mp3", "aac", "opus"):
                coded = ffmpeg_blocks(io.BytesIO(encode(whole, rate, format)))
                rows.setdefault(f"whole {format}", []).append(_measured(coded))
            began = time.process_time()
            Limiter(rate, CEILING).add(pieces[0], last=True)
            rows.setdefault("first piece", []).append({"ms": round(1000 * (time.process_time() - began), 1)})
        for kind, found in rows.items():
            spans = {key: [pick(row[key] for row in found) for pick in (min, max)] for key in found[0]}
            print(json.dumps({"voice": name, "kind": kind, **spans}))


def _measured(blocks: Iterator[tuple[np.ndarray, int]]) -> dict[str, float]:
    channels, rate = next(blocks)
    meter = Meter(rate, true_peak=True)
    meter.add(channels[:, 0])
    for channels, _ in blocks:
        meter.add(channels[:, 0])
    return {"lufs": round(meter.loudness() or -np.inf, 2), "true_peak": round(meter.true_peak(), 2)}


if __name__ == "__main__":
    main(app, "python -m benchmarks.mastering")
