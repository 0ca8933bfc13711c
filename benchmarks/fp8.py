"""FP8 against float16 on the harsh variants: do they speak as well, and what do their float16 layers cost?

    python -m benchmarks.fp8 speak speech.zip    # on a GPU with FP8; a CPU emulates the kernels, slowly
    python -m benchmarks.fp8 score speech.zip    # needs Whisper and no GPU, so it may run on another host
    python -m benchmarks.fp8 speed               # on a GPU with FP8, with seeded weights of stock size

`score` exits with status 1 if a check failed, or FP8 has over 3 points more word errors than float16.
"""

import json
import multiprocessing
import os
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest import mock
from zipfile import ZipFile

import numpy as np
import torch
import typer

from f5serve import demo
from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import decode, resample
from f5serve.audio.files import save_audio
from f5serve.bench.engine import task_of, with_steps
from f5serve.bench.standard import NEW_SECONDS
from f5serve.bench.wer import count_errors
from f5serve.bench.workloads import passages
from f5serve.cli.main import main
from f5serve.core.clip import Clip
from f5serve.core.errors import NonFiniteError
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.cuda.fp8_choice import fp8_choice_on
from f5serve.engine.eager import plain_dit
from f5serve.engine.parity import MEDIAN, STRETCH, CheckReport, check_engine
from f5serve.engine.registry import allowed_kernels, open_torch_engine
from f5serve.families.base import Family, FlowTask
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.registry import open_family
from f5serve.nn.device import resolve_device
from f5serve.nn.flow import Network
from f5serve.runtime.pipeline import Pipeline
from f5serve.runtime.sampler import Sampler
from f5serve.runtime.worker import Worker
from f5serve.streaming.model_info import F5_TTS
from tests.support.emulated import EmulatedEngine
from tests.support.harsh import VARIANTS, network_variant, write_variant

MAX_EXTRA_POINTS = 3
GROUP = 6  # sentences, which fill most of Whisper's 30 s
PAUSE = np.zeros(F5_TTS.sample_rate // 3, np.float32)
HEARD_RATE = 16_000  # Whisper's, which also keeps the archive small
RECORDS = "records.json"

Models = Annotated[list[str] | None, typer.Option("--model", help=f"Any of {', '.join(VARIANTS)}. By default, all.")]

app = typer.Typer(add_completion=False, help=__doc__)


def open_engine(network: Network, settings: Settings, precision: str) -> Engine:
    if resolve_device(settings).type == "cpu":
        return EmulatedEngine(network, precision)
    named = replace(settings, precision=precision)
    return open_torch_engine(network, named, kernels=allowed_kernels(named)[0])


@app.command()
def speak(archive: Path, models: Models = None, sentences: int = 32, seeds: int = 1) -> None:
    """Check each variant in both precisions, side by side, and save what it says whatever the result."""
    texts, cells = passages("sentences")[:sentences], list(product(models or VARIANTS, ("fp16", "fp8")))
    groups = [
        (seed + 1, texts[first : first + GROUP]) for seed in range(seeds) for first in range(0, len(texts), GROUP)
    ]
    workers, context = min(len(cells), os.cpu_count() or 1), multiprocessing.get_context("fork")  # CUDA is not started
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(workers, context) as pool, ZipFile(archive, "w") as saved:
        records = list(pool.map(partial(speak_cell, Path(scratch), groups), cells))
        saved.writestr(RECORDS, json.dumps(records))
        for file in Path(scratch).glob("*.ogg"):
            saved.write(file, file.name)


def speak_cell(folder: Path, groups: list[tuple[int, list[str]]], cell: tuple[str, str]) -> dict[str, Any]:
    """A group that is not finite has no file."""
    torch.set_num_threads(1)
    (model, precision), name = cell, "-".join(cell)
    family = open_family(write_variant(model, folder / name))
    network = family.load_network()
    engine = open_engine(network, family.settings, precision)
    report = check_engine(engine, family, network)
    choice = fp8_choice_on(engine.device, plain_dit(network)) if precision == "fp8" else None
    typer.echo(f"{model}, {precision}: {report.failure or 'passed'}. {choice or ''}")
    speech = {f"{name}-{index}.ogg": " ".join(texts) for index, (_, texts) in enumerate(groups)}
    with (
        mock.patch("f5serve.runtime.pipeline.open_engine", return_value=engine),
        closing(Pipeline(family, None, Observer())) as pipeline,
        ThreadPoolExecutor(GROUP) as pool,
    ):
        audio, transcript = demo.clip()
        voice = pipeline.voice(Clip(*decode(audio), transcript))

        def say(seed: int, text: str) -> np.ndarray:
            pieces = pipeline.speak(text, voice, Options(seed=seed), streaming=False)
            return np.concatenate([*(piece.samples for piece in pieces), PAUSE])

        for file, (seed, texts) in zip(speech, groups, strict=True):
            try:
                samples = np.concatenate(list(pool.map(partial(say, seed), texts)))
                save_audio(folder / file, resample(samples, F5_TTS.sample_rate, HEARD_RATE), HEARD_RATE)
            except NonFiniteError as error:
                typer.echo(f"{file}: {error}")
    kept = f"{len(choice.float16_layers)} of {len(choice.errors)}" if choice else ""
    return {"model": model, "precision": precision, "kept": kept, "report": asdict(report), "speech": speech}


@app.command()
def score(archive: Path, asr_model: str = "openai/whisper-base") -> None:
    """Print each variant's errors and result beside its word errors."""
    whisper, in_float16, wrong = Transcriber(asr_model), dict[str, float](), False
    typer.echo("| Model | Precision | Float16 layers | Worst stretch | Median frame | Check | Word errors | Words |")
    typer.echo("|---" * 8 + "|")
    with ZipFile(archive) as saved:
        for record in json.loads(saved.read(RECORDS)):
            counts = []
            for file, text in record["speech"].items():
                heard = whisper.transcribe(*decode(saved.read(file)), "en") if file in saved.namelist() else ""
                counts.append(count_errors(text, heard, "en"))
            words, report = sum(words for _, words in counts), CheckReport.from_dict(record["report"])
            points = 100 * sum(map(min, counts)) / words  # Whisper can loop on gibberish
            wrong |= points > in_float16.setdefault(record["model"], points) + MAX_EXTRA_POINTS or bool(report.failure)
            errors = [max(row.error for row in report.rows if row.measure == each) for each in (STRETCH, MEDIAN)]
            cells = [record["model"], record["precision"], record["kept"], *(f"{each:.2g}" for each in errors)]
            typer.echo(
                f"| {' | '.join(cells)} | {'refused' if report.failure else 'passed'} | {points:.1f}% | {words} |"
            )
    raise typer.Exit(int(wrong))


@app.command()
def speed(models: Models = None, precision: str = "fp8", repeats: int = 7, requests: int = 48) -> None:
    """Time the standard request on each variant. Here "demo" stands for the seeded weights as they are."""
    with TemporaryDirectory() as scratch:
        family = open_family(write_seeded_model(Path(scratch), ModelSpec()))
        seeded, (task,) = family.load_network(), with_steps(family, [task_of(family)])
        typer.echo("| Model | One request | Saturated, audio s/s | Time to choose | Choice |\n|---|---|---|---|---|")
        for model in models or VARIANTS:
            network = network_variant(model, seeded)
            began = time.perf_counter()
            choice = fp8_choice_on(resolve_device(family.settings), plain_dit(network)) if precision == "fp8" else ""
            choosing = time.perf_counter() - began
            one, rate = time_requests(family, open_engine(network, family.settings, precision), task, repeats, requests)
            typer.echo(f"| {model} | {one:.1f} ms | {rate:.0f} | {choosing:.1f} s | {choice} |")


def time_requests(family: Family, engine: Engine, task: FlowTask, repeats: int, requests: int) -> tuple[float, float]:
    """Milliseconds for one request, and seconds of audio a second when saturated."""
    with closing(Worker(lambda: Sampler(engine, family.load_conditioning(engine.device, engine.precision)))) as worker:

        def solve(count: int) -> None:
            for future in [worker.solve(task) for _ in range(count)]:
                future.result()

        solve(1)
        one = statistics.median(timeit.repeat(partial(solve, 1), number=1, repeat=repeats))
        return 1000 * one, requests * NEW_SECONDS / timeit.timeit(partial(solve, requests), number=1)


if __name__ == "__main__":
    main(app, "python -m benchmarks.fp8")
