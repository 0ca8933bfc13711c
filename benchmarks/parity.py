"""Hold the parity check against Whisper, on the demo voice and its harsh variants.

    python -m benchmarks.parity speak FOLDER    # needs a GPU with FP8
    python -m benchmarks.parity serve FOLDER    # the same sentences from `f5serve serve --engine auto`
    python -m benchmarks.parity score FOLDER    # needs Whisper and no GPU, so it may run on another host

`score` prints the figures for docs/parity.md. It exits with status 1 if the check passed an engine that does not speak,
or refused a sound one that does.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
import typer

from f5serve import demo
from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import decode
from f5serve.audio.files import save_audio
from f5serve.bench.wer import count_errors
from f5serve.bench.workloads import passages
from f5serve.cli.main import main
from f5serve.client.grpc import GrpcClient
from f5serve.client.http import direct
from f5serve.core.clip import Clip
from f5serve.core.errors import NonFiniteError
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.eager import EagerEngine, RoundedEngine
from f5serve.engine.parity import MEDIAN, STRETCH, CheckReport, check_engine
from f5serve.engine.registry import allowed_kernels, open_torch_engine
from f5serve.families.registry import open_family
from f5serve.nn.device import true_float32
from f5serve.nn.flow import Network
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.model_info import F5_TTS
from tests.support.harsh import VARIANTS, write_variant
from tests.support.servers import PATIENCE, start_server

MAX_EXTRA_POINTS = 5  # of word errors over the reference's, for an engine that speaks
SENTENCES = passages("sentences")[:18]
GROUPS = [SENTENCES[first : first + 6] for first in range(0, len(SENTENCES), 6)]  # each fills most of Whisper's 30 s
PAUSE = np.zeros(F5_TTS.sample_rate // 3, np.float32)
GPU, BUDGET = torch.device("cuda", 0), Settings.frame_budget

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def speak(folder: Path) -> None:
    """Check each engine, and save what it says whatever the result."""
    records, vocode = [], open_family(Settings("demo")).vocoder.open(GPU)
    for model in VARIANTS:
        with TemporaryDirectory() as scratch:
            family = open_family(write_variant(model, Path(scratch)))
            network = family.load_network()
            for name, planted, build in engines(model, network, family.settings):
                engine = build()
                # A deployment would refuse the engines that fail, and these are the ones to listen to.
                with true_float32(), mock.patch("f5serve.runtime.pipeline.open_engine", return_value=engine):
                    report = check_engine(engine, family, network)
                    with closing(Pipeline(family, vocode, Observer())) as pipeline:
                        files = save_speech(partial(speak_here, pipeline), folder / f"{len(records):02}")
                records.append(
                    {"model": model, "engine": name, "planted": planted, "report": asdict(report), "files": files}
                )
                typer.echo(f"{model}, {name}: {report.failure or 'passed'}")
    (folder / "records.json").write_text(json.dumps(records), encoding="utf-8")


def engines(model: str, network: Network, settings: Settings) -> Iterator[tuple[str, bool, Callable[[], Engine]]]:
    """Each one's name, whether a fault is planted in it, and how to build it."""

    def plain(claims: str = "fp32", **changes: Any) -> Engine:
        engine = EagerEngine(replace(network, **changes), GPU, "fp32", BUDGET)
        engine.precision = claims
        return engine

    def edited(name: str, edit: Callable[[torch.Tensor], torch.Tensor], claims: str) -> Callable[[], Engine]:
        return partial(plain, claims, weights=network.weights | {name: edit(network.weights[name])})

    def coarse(bits: int) -> Engine:
        engine = RoundedEngine(network, GPU, bits, 10, BUDGET)
        engine.precision = "fp8"  # which has the widest bounds
        return engine

    yield "float32", False, plain
    for precision in ("fp16", "bf16", "fp8"):
        named = replace(settings, precision=precision)
        yield precision, False, partial(open_torch_engine, network, named, kernels=allowed_kernels(named)[0])
    if model in ("demo", "hard heads"):
        for bits in (2, 1, 0):
            yield f"fp8 cut to {bits} of its 3 bits", True, partial(coarse, bits)
        yield "output 5% too large", True, edited("output.weight", lambda weight: 1.05 * weight, "fp16")
        yield "one matrix transposed", True, edited("blocks.4.out.weight", lambda weight: weight.T.contiguous(), "fp8")
        yield "the wrong variant", True, partial(plain, "fp8", spec=replace(network.spec, rotated=1))


def speak_here(pipeline: Pipeline, text: str) -> np.ndarray:
    audio, transcript = demo.clip()
    voice = pipeline.voice(Clip(*decode(audio), transcript))
    return np.concatenate([piece.samples for piece in pipeline.speak(text, voice, Options(seed=1), streaming=False)])


@app.command()
def serve(folder: Path) -> None:
    """Start a server on each model as Compose does, and save what it says through the gateway."""
    records = []
    for model in VARIANTS:
        with TemporaryDirectory() as scratch:
            settings = write_variant(model, Path(scratch))
            flags = ["--engine=auto", "--device=cuda", f"--chunk-seconds={settings.chunk_seconds}"]
            with start_server(settings, *flags, gateway=True) as server, closing(GrpcClient(server.grpc)) as client:
                files = save_speech(partial(speak_through, str(server.gateway)), folder / f"served-{len(records)}")
                name = "served: {engine}, {precision}, {kernels}".format(**client.describe())
                typer.echo(f"{model}:\n{server.log()}")
        records.append(
            {"model": model, "engine": name, "planted": False, "report": asdict(CheckReport()), "files": files}
        )
    (folder / "served.json").write_text(json.dumps(records), encoding="utf-8")


def speak_through(gateway: str, text: str) -> np.ndarray:
    body = {"input": text, "voice": demo.DEFAULT_VOICE, "seed": 1, "stream": False, "response_format": "wav"}
    with direct.open(f"{gateway}/v1/audio/speech", json.dumps(body).encode(), timeout=PATIENCE) as reply:
        return decode(reply.read())[0]


def save_speech(say: Callable[[str], np.ndarray], folder: Path) -> list[str]:
    """A file for each group of sentences, which are sent together. None if the model's result is not finite."""
    files = [f"{folder.name}/{index}.flac" for index in range(len(GROUPS))]
    try:
        for file, group in zip(files, GROUPS, strict=True):
            with ThreadPoolExecutor(len(group)) as pool:
                parts = [part for samples in pool.map(say, group) for part in (samples, PAUSE)]
            save_audio(folder.parent / file, np.concatenate(parts), F5_TTS.sample_rate)
    except NonFiniteError:
        return []
    return files


@app.command()
def score(folder: Path, asr_model: str = "openai/whisper-base") -> None:
    """Print each engine's errors and result beside its word errors."""
    whisper, references, wrong = Transcriber(asr_model), {}, False
    typer.echo("| Model | Engine | Worst stretch | Median frame | Check | Word errors |\n|---|---|---|---|---|---|")
    for record in [each for file in sorted(folder.glob("*.json")) for each in json.loads(file.read_bytes())]:
        report, points = CheckReport.from_dict(record["report"]), word_errors(whisper, folder, record["files"])
        speaks = points <= references.setdefault(record["model"], points) + MAX_EXTRA_POINTS  # the first is float32
        wrong |= (speaks and not record["planted"]) if report.failure else not speaks
        errors = [[row.error for row in report.rows if row.measure == measure] for measure in (STRETCH, MEDIAN)]
        cells = [*(f"{max(each):.2g}" if each else "" for each in errors), "refused" if report.failure else "passed"]
        typer.echo(f"| {' | '.join([record['model'], record['engine'], *cells])} | {points:.1f}% |")
    raise typer.Exit(int(wrong))


def word_errors(whisper: Transcriber, folder: Path, files: list[str]) -> float:
    """In points. Whisper can loop on gibberish, so a group counts no more errors than it has words."""
    heard = [whisper.transcribe(*decode(folder / file), "en") for file in files] or [""] * len(GROUPS)
    counts = [count_errors(" ".join(group), text, "en") for group, text in zip(GROUPS, heard, strict=True)]
    return 100 * sum(map(min, counts)) / sum(words for _, words in counts)


if __name__ == "__main__":
    main(app, "python -m benchmarks.parity")
