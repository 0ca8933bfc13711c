"""CosyVoice 3 at stock size through a real Triton and gateway, on the standard request of 160 speech tokens.

    python -m benchmarks.cosyvoice [--callers 64,128] [--listeners 120] [--seconds 60] [--folder DIR]

The weights are seeded, so the length is fixed by masking the stop tokens. Every token is still sampled.
It prints each figure as a line of JSON, and exits with status 1 if one misses its target. It needs a GPU.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer

from f5serve import demo
from f5serve.bench.report import Report, find_report, load_report
from f5serve.bench.speech_api import SpeechApi
from f5serve.bench.standard import TEXT, standard_utterance
from f5serve.cli.main import main
from f5serve.core.errors import SynthesisError
from f5serve.families.cosyvoice.family import CosyVoice, published_info
from f5serve.families.cosyvoice.seeded import write_seeded_model
from f5serve.families.cosyvoice.version import V3
from tests.support.servers import Server, start_server

FIRST_AUDIO_MS, AUDIO_A_SECOND, LOADED_FIRST_AUDIO_MS, GPU_GIGABYTES = 60, 200, 300, 16
REPEATS, NEW_TOKENS = 20, 160
TEXTS = TEXT, demo.clip()[1]  # each of whose words is one token, as for the real tokenizer


def write_model(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = CosyVoice(write_seeded_model(Path(scratch), texts=TEXTS)).tokenizer
    ratio = (NEW_TOKENS + 0.5) / len(tokenizer.encode(TEXT))
    write_seeded_model(folder, "stock", tokens_per_text_token=ratio, texts=TEXTS)


def store_voice(folder: Path) -> None:
    standard, clip = standard_utterance(published_info(V3)), folder / "standard.wav"
    assert isinstance(standard.prompt_audio, bytes)
    clip.write_bytes(standard.prompt_audio)
    f5serve("voices", "add", "standard", clip, "--transcript", standard.prompt_text, "--voices-dir", folder / "voices")


def f5serve(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "f5serve", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def run_bench(*arguments: object) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        f5serve("bench", *arguments, f"--log-dir={folder}")
        return load_report(find_report(Path(folder)))


def bench(server: Server, *flags: object) -> dict[str, Any]:
    """`f5serve bench run` on whole requests."""
    triton = f"--server-addr={server.grpc}", f"--metrics-port={server.ports[2]}"
    (level,) = run_bench("run", "--workload=standard", *triton, *flags).levels
    summary = level.summary
    return {
        "seconds_of_audio_each": summary["audio_seconds"] / summary["requests"],
        "median_ms": summary["latency_p50_ms"],
        "audio_seconds_a_second": summary["audio_seconds_per_second"],
        "stages_ms": {stage: round(each["mean_ms"], 1) for stage, each in level.stages.items()},
    }


def first_audio(url: str) -> float:
    time.sleep(0.02)
    outcome = SpeechApi(url).listen("standard", {"input": TEXT, "voice": "standard", "response_format": "pcm"})
    if outcome.cause:
        raise SynthesisError(outcome.error)
    return 1000 * outcome.first_audio


def hold(url: str, listeners: int, seconds: float) -> dict[str, Any]:
    """`f5serve bench streams`, with the standard request as every reply."""
    gateway = f"--url={url}", "--format=pcm", "--voice=standard", f"--target-text={TEXT}"
    report = run_bench("streams", *gateway, f"--counts={listeners}", f"--seconds={seconds}")
    summary = report.levels[0].summary
    return {
        "replies": summary["requests"],
        "failed": summary["failures"],
        "ran_dry": summary.get("ran_dry", 0),
        "median_ms": summary.get("first_audio_p50_ms"),
        "p95_ms": summary.get("first_audio_p95_ms"),
    }


def gpu_gigabytes() -> float:
    """Of the whole GPU. PyTorch keeps what it frees, so this is about the peak."""
    used = subprocess.check_output(["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return int(used) * 2**20 / 1e9


def measure(
    server: Server, callers: list[int], listeners: list[int], seconds: float
) -> Iterator[tuple[str, Any, bool]]:
    """Each figure's name and value, and whether it meets its target."""
    assert server.gateway
    yield "one request", bench(server, "--requests", REPEATS, "--warmup", 3), True
    waits = [first_audio(server.gateway) for _ in range(3 + REPEATS)][3:]
    yield "first audio, median ms", np.median(waits), np.median(waits) <= FIRST_AUDIO_MS
    for count in callers:
        figures = bench(server, "--num-tasks", count, "--requests", 4 * count)
        yield f"{count} callers", figures, figures["audio_seconds_a_second"] >= AUDIO_A_SECOND
    for count in listeners:
        figures = hold(server.gateway, count, seconds)
        faults = figures["failed"] or figures["ran_dry"]
        yield f"{count} listeners", figures, not faults and figures["p95_ms"] < LOADED_FIRST_AUDIO_MS
    yield "GPU gigabytes", (used := gpu_gigabytes()), used < GPU_GIGABYTES


def run(callers: str = "64", listeners: str = "120", seconds: float = 60.0, folder: Path | None = None) -> None:
    """--folder keeps the model, and an existing one is served as it is. F5SERVE_* variables reach the server."""
    loads = ([int(each) for each in counts.split(",") if each] for counts in (callers, listeners))
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := folder or Path(scratch, "model")).exists():
            write_model(folder)
        store_voice(Path(scratch))
        with start_server(folder, "--max-concurrent=512", f"--voices-dir={scratch}/voices", gateway=True) as server:
            met = []
            for name, figures, is_met in measure(server, *loads, seconds):
                typer.echo(json.dumps({name: figures, "met": bool(is_met)}))
                met.append(is_met)
    if not all(met):
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(run)
    main(app, "cosyvoice")
