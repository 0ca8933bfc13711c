"""One model through a real Triton and gateway, on the standard request.

    python -m benchmarks.families MODEL [--callers 64,128] [--listeners 120] [--seconds 20] [--soak 400] [--folder DIR]

MODEL is a stock name, and gets seeded weights of its size. A language model's stop tokens are then masked, to fix the
length at 160 speech tokens. Every token is still sampled.
It prints each figure as a line of JSON, and exits with status 1 if one misses its target. The targets are for an H100.
"""

import gc
import json
import math
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from benchmarks import soak as soaking
from f5serve import demo
from f5serve.bench import traffic
from f5serve.bench.audience import Audience
from f5serve.bench.seeded import TOKEN_MODELS, write_seeded
from f5serve.bench.session import Session
from f5serve.bench.settings import Gateway, Loop, Source, Target
from f5serve.bench.standard import NEW_SECONDS, TEXT, standard_utterance
from f5serve.cli.clips import read_clip
from f5serve.cli.main import main
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.errors import SynthesisError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.registry import open_family
from f5serve.families.token_family import LEAST_RATIO
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.voices.store import VoiceStore
from f5serve.gateway.voices.upload import VoiceUpload
from f5serve.nn.device import resolve_device
from f5serve.streaming.model_info import COSYVOICE_2, COSYVOICE_3, GLM_TTS, ModelInfo
from f5serve.vocoders.probe import vocoder_probe
from tests.support.servers import HOST, Server, start_server

NEW_TOKENS, VOICE, LOADED_FIRST_AUDIO_MS = 160, "standard", 300
TEXTS = TEXT, demo.clip()[1]  # each of whose words is one token, as for the real tokenizers

Figure = tuple[str, Any, bool]  # its name, its value, and whether that meets its target


@dataclass(frozen=True)
class Plan:
    """The loads that suit a model, and its targets."""

    callers: tuple[int, ...] = (32,)
    listeners: tuple[int, ...] = (48,)
    seconds: float = 20.0  # for which listeners are held
    repeats: int = 20
    first_audio_ms: float = math.inf
    audio_a_second: float = 0.0
    gpu_gigabytes: float = math.inf


PLANS = {
    COSYVOICE_2: Plan((64,), (32,), first_audio_ms=100, audio_a_second=100),
    COSYVOICE_3: Plan((128,), (120,), first_audio_ms=60, audio_a_second=200, gpu_gigabytes=16),
    GLM_TTS: Plan((64,), (48,), audio_a_second=120),
}


def write_model(name: str, folder: Path, size: str = "stock") -> None:
    """The ratio that gives NEW_TOKENS depends on the model's own tokenizer, so it is set once that is written."""
    settings = write_seeded(name, folder, size, texts=TEXTS, tokens_per_text_token=LEAST_RATIO)
    if name in TOKEN_MODELS:
        family = open_family(replace(settings, device="cpu"))
        chunk = Chunk(TEXT, Options(seed=0).over(family.info.defaults))
        plan = family.flow_task(family.prepare_voice(read_clip(None, None)), chunk)
        ratio = LEAST_RATIO * (NEW_TOKENS + 0.5) / plan.task.most
        [config] = folder.rglob("*.yaml")
        config.write_text(re.sub("(?<=tokens_per_text_token: ).*", str(ratio), config.read_text()))


@contextmanager
def serving(folder: Path, **keywords: Any) -> Iterator[Server]:
    with start_server(folder, "--max-concurrent=512", gateway=True, **keywords) as server:
        yield server


def store_voice(server: Server, voices: Path, name: str = VOICE, model: str | None = None) -> None:
    with closing(GrpcClient(server.grpc)) as client:
        standard = standard_utterance(ModelInfo.described(client.describe()))
    upload = VoiceUpload(None, standard.prompt_audio, standard.prompt_text, {}, model=model)
    VoiceStore(voices).create(OPERATOR, name, upload)


def target(server: Server, **fields: Any) -> Target:
    return Target(HOST, server.ports[1], server.ports[2], **fields)


def call(session: Session, callers: int, requests: int) -> dict[str, Any]:
    """Whole requests through Triton, as `f5serve bench run` sends them."""
    level, _ = session.measure(callers, partial(traffic.closed_loop, loop=Loop(callers, requests=requests)))
    if failed := next((each for each in level.requests if each.cause), None):
        raise SynthesisError(failed.error)
    summary = level.summary
    return {
        "seconds_of_audio_each": round(summary["audio_seconds"] / summary["requests"], 2),
        "median_ms": round(summary["latency_p50_ms"], 1),
        "audio_seconds_a_second": round(summary["audio_seconds_per_second"], 1),
        "stages_ms": {stage: round(each["mean_ms"], 1) for stage, each in level.stages.items()},
    }


def audience(url: str, triton: Target, voice: str = VOICE) -> Audience:
    """As `f5serve bench streams`, with the standard request as every reply."""
    return Audience(Gateway(url, voice=voice, format="pcm"), triton, Source(target_text=TEXT), Options())


def first_audio(listeners: Audience, repeats: int) -> float:
    waits = []
    for _ in range(2 + repeats):
        time.sleep(0.02)
        [heard] = listeners.warm_up(1)
        if heard.cause:
            raise SynthesisError(heard.error)
        waits.append(1000 * heard.first_audio)
    return round(statistics.median(waits[2:]), 1)


def hold(listeners: Audience, count: int, seconds: float) -> tuple[dict[str, Any], bool]:
    gc.freeze()  # a full collection would visit all of PyTorch, and pass for a late reply
    summary = listeners.hold(count, seconds, [NEW_SECONDS])[0].summary
    figures = {
        "replies": summary["requests"],
        "failed": summary["failures"],
        "refused": summary["refusals"],
        "ran_dry": summary.get("ran_dry", 0),
        "median_ms": round(summary.get("first_audio_p50_ms", 0)) or None,
        "p95_ms": round(summary.get("first_audio_p95_ms", 0)) or None,
    }
    is_quick = (figures["p95_ms"] or math.inf) < LOADED_FIRST_AUDIO_MS
    return figures, is_quick and not (figures["failed"] or figures["refused"] or figures["ran_dry"])


def measure(server: Server, plan: Plan) -> Iterator[Figure]:
    store_voice(server, server.voices)
    with (
        closing(Session("run", target(server), Source(workload="standard"), Options())) as session,
        closing(audience(server.gateway, target(server))) as listeners,
    ):
        session.warm_up(2)
        yield "runs on", {key: session.report.deployment[key] for key in ("engine", "precision", "gpu")}, True
        yield "one request", call(session, 1, plan.repeats), True
        yield "first audio, median ms", (wait := first_audio(listeners, plan.repeats)), wait <= plan.first_audio_ms
        for count in plan.callers:
            figures = call(session, count, 4 * count)
            yield f"{count} callers", figures, figures["audio_seconds_a_second"] >= plan.audio_a_second
        for count in plan.listeners:
            yield f"{count} listeners", *hold(listeners, count, plan.seconds)


def short_soak(server: Server, requests: int) -> Iterator[Figure]:
    """Too short to judge memory by."""
    with closing(GrpcClient(server.grpc)) as client:
        endings = soaking.Soak(server, client, cases=12).wave(requests, concurrency=32)
    yield "soak", endings, set(endings) == soaking.EXPECTED


def gpu_gigabytes() -> float:
    used = subprocess.check_output(["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return int(used) * 2**20 / 1e9


def stop(server: Server, plan: Plan) -> Iterator[Figure]:
    """Its GPU memory is what its end frees. PyTorch keeps what it has used, so this is about the peak."""
    before = gpu_gigabytes() if shutil.which("nvidia-smi") else None
    yield "exit status", (status := server.stop()), status == 0
    if before is not None:
        time.sleep(1)  # the driver frees it a moment later
        yield "GPU gigabytes", (used := round(before - gpu_gigabytes(), 1)), used < plan.gpu_gigabytes


def vocoder_alone(folder: Path, repeats: int) -> Iterator[Figure]:
    """In this process, from a mel on the host to samples on the host."""
    family = open_family(Settings(model=str(folder)))
    mel = vocoder_probe(round(NEW_SECONDS * family.info.frame_rate), family.vocoder.mel).numpy()
    vocode = partial(family.vocoder.open(resolve_device(family.settings)), mel)
    seconds = statistics.median(timeit.repeat(vocode, number=1, repeat=2 + repeats)[2:])
    yield "vocoder alone, median ms", round(1000 * seconds, 2), True


def show(figures: Iterable[Figure]) -> bool:
    """Whether all meet their targets."""
    met = []
    for name, value, is_met in figures:
        typer.echo(json.dumps({name: value, "met": bool(is_met)}))
        met.append(is_met)
    return all(met)


def run(
    model: str,
    callers: str | None = None,
    listeners: str | None = None,
    seconds: float = Plan.seconds,
    repeats: int = Plan.repeats,
    soak: int = 0,
    vocoder: bool = False,
    size: str = "stock",
    folder: Path | None = None,
) -> None:
    """--folder keeps the model, and an existing one is served as it is. F5SERVE_* variables reach the server.

    --soak sends so many mixed requests to the same server, and --vocoder also times the vocoder alone.
    """
    given = {
        name: counts for name, counts in {"callers": callers, "listeners": listeners}.items() if counts is not None
    }
    loads = {name: tuple(int(each) for each in counts.split(",") if each) for name, counts in given.items()}
    plan = replace(PLANS.get(model, Plan()), seconds=seconds, repeats=repeats, **loads)
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := folder or Path(scratch, "model")).exists():
            write_model(model, folder, size)
        with serving(folder) as server:
            met = [
                show(measure(server, plan)),
                show(short_soak(server, soak) if soak else []),
                show(stop(server, plan)),
            ]
        if vocoder:
            show(vocoder_alone(folder, repeats))
    if not all(met):
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(run)
    main(app, "families")
