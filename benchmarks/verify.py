"""What `say --verify` mends, as judged by a recogniser that had no part in it.

    python -m benchmarks.verify words FOLDER
    python -m benchmarks.verify skip FOLDER

Each keeps its audio and chunks in FOLDER, prints its figures as JSON, and exits with status 1 if they miss the target.
"""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import typer

from f5serve import demo
from f5serve.asr import DEFAULT_WHISPER
from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import resample
from f5serve.bench.wer import count_errors
from f5serve.bench.workloads import passages
from f5serve.cli.main import main

MIN_FALL = 1 / 3
JUDGE, JUDGE_RATE = "facebook/wav2vec2-base-960h", 16_000
SENTENCE, PHRASE = "We sold the old house by the river and moved to the city.", " by the river"
_CUE = re.compile(r"(\S+) --> (\S+)\n(.+)")

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def words(
    folder: Path,
    steps: int = 5,
    voice: str = demo.DEFAULT_VOICE,
    asr_model: str = DEFAULT_WHISPER,
    second_judge: str = "openai/whisper-base",
) -> None:
    """Read the bundled sentences without and with --verify, and count the word errors in each cue of the two files."""
    text, flags = "\n\n".join(passages("sentences")), ["--steps", str(steps), "--voice", voice]
    plain, _ = say(folder, "plain", text, *flags)
    verified, log = say(folder, "verified", text, *flags, "--verify", "--asr-model", asr_model)
    takes = len(list((folder / "chunks").rglob("*.flac")))
    whisper, figures = Transcriber(second_judge), {}
    for judge, hear in (JUDGE, judged), (second_judge, lambda samples, rate: whisper.transcribe(samples, rate, "en")):
        counts = [[count_errors(said, hear(*audio), "en") for said, audio in cues] for cues in (plain, verified)]
        (before, total), (after, _) = np.sum(counts, axis=1).tolist()
        figures[judge] = {"words": total, "errors": [before, after], "fall": round(1 - after / before, 3)}
    setup = {"steps": steps, "voice": voice, "asr_model": asr_model, "chunks": len(plain), "takes": takes}
    report(setup | {"doubtful": log.count("\nCue ")} | figures, passed=figures[JUDGE]["fall"] >= MIN_FALL)


@app.command()
def skip(folder: Path, voice: str = demo.DEFAULT_VOICE, asr_model: str = DEFAULT_WHISPER) -> None:
    """Put speech that lacks a phrase in the place of a sentence's stored chunk, and see whether --verify mends it."""
    say(folder / "short", "short", SENTENCE.replace(PHRASE, ""), "--voice", voice)
    say(folder / "whole", "whole", SENTENCE, "--voice", voice)
    [short], [whole] = ((folder / name).rglob("*.flac") for name in ("short", "whole"))
    whole.write_bytes(short.read_bytes())
    heard = {}
    for name, flags in ("planted", []), ("verified", ["--verify", "--asr-model", asr_model]):
        [(_, audio)], _ = say(folder / "whole", name, SENTENCE, "--voice", voice, *flags)
        heard[name] = judged(*audio).lower()
    report(heard, passed=PHRASE not in heard["planted"] and PHRASE in heard["verified"])


def say(folder: Path, name: str, text: str, *flags: str) -> tuple[list[tuple[str, tuple[np.ndarray, int]]], str]:
    """Each cue's text and audio, and the job's log."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    job = ["say", "--model", "demo", "--file", f"{name}.txt", "-o", f"{name}.wav", "--subtitles", "srt"]
    command = [sys.executable, "-m", "f5serve", *job, "--chunk-store", "chunks", *flags]
    ended = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, check=False)
    typer.echo(ended.stderr, err=True)
    ended.check_returncode()
    samples, rate = soundfile.read(folder / f"{name}.wav", dtype="float32")
    cues = _CUE.findall((folder / f"{name}.srt").read_text(encoding="utf-8"))
    return [(said, (samples[at(start, rate) : at(end, rate)], rate)) for start, end, said in cues], ended.stderr


def at(clock: str, rate: int) -> int:
    hours, minutes, seconds = map(float, clock.replace(",", ".").split(":"))
    return round((3_600 * hours + 60 * minutes + seconds) * rate)


@torch.inference_mode()
def judged(samples: np.ndarray, rate: int) -> str:
    processor, model = _judge()
    heard = processor(resample(samples, rate, JUDGE_RATE), sampling_rate=JUDGE_RATE, return_tensors="pt")
    return str(processor.decode(model(**heard).logits[0].argmax(-1)))


@cache
def _judge() -> tuple[Any, Any]:
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    return Wav2Vec2Processor.from_pretrained(JUDGE), Wav2Vec2ForCTC.from_pretrained(JUDGE)


def report(figures: dict[str, Any], *, passed: bool) -> None:
    typer.echo(json.dumps(figures | {"passed": passed}))
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    main(app, "python -m benchmarks.verify")
