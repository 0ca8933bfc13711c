"""A closed-loop run over a test set, which leaves its audio and the files of upstream's client_grpc.py in a folder."""

import hashlib
import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from f5serve.audio.decode import decode
from f5serve.audio.files import save_audio
from f5serve.audio.speech import Speech
from f5serve.bench import traffic
from f5serve.bench.report import PERCENTILES, Level, Outcome
from f5serve.bench.session import Session
from f5serve.bench.settings import Loop
from f5serve.client.grpc import GrpcClient
from f5serve.client.manifest import Utterance
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.writing import write_file


def run_test_set(session: Session, folder: Path, loop: Loop) -> None:
    """Send the utterances, going round them again if need be. Each one's first result is saved."""
    utterances, name = session.workload.utterances, session.workload.upstream_name or session.workload.name
    if loop.requests is None and loop.seconds is None:
        loop = replace(loop, requests=len(utterances))
    loop = replace(loop, num_tasks=min(loop.num_tasks, loop.requests or loop.num_tasks))
    _refuse_overwriting_prompts(utterances, folder)
    config = json.dumps(session.client.model_config(), indent=4)
    write_file(folder / f"model_config-{name}.json", config + "\n")  # first, to prove the folder writable
    saved: list[tuple[Path | bytes, Outcome]] = []

    def keep(number: int, outcome: Outcome, pieces: list[Speech]) -> None:
        if number >= len(utterances) or outcome.cause:
            return
        path = folder / f"{outcome.id}.wav"
        try:
            save_audio(path, np.concatenate([piece.samples for piece in pieces]), pieces[0].sample_rate)
            outcome.audio = path.name
            saved.append((utterances[number].prompt_audio, outcome))
        except InputError as error:
            outcome.cause, outcome.error = "not_saved", str(error)

    warmup = int(loop.requests != 1) if loop.warmup is None else loop.warmup
    session.report.settings |= {"tasks": loop.num_tasks, "batch_size": loop.batch_size, "warmup": warmup}
    session.warm_up(warmup)
    pattern, log_every = partial(traffic.closed_loop, loop=loop), loop.log_interval * loop.num_tasks
    level, _ = session.measure(loop.num_tasks, pattern, total=loop.requests, log_every=log_every, keep=keep)
    session.report.levels.append(level)
    save_prompt = cache(partial(_save_prompt, folder))
    for prompt, outcome in saved:
        outcome.prompt = save_prompt(prompt)
    write_file(folder / f"rtf-{name}.txt", _rtf_text(level))
    write_file(folder / f"stats_summary-{name}.txt", _statistics_text(session.client, level))


def _refuse_overwriting_prompts(utterances: list[Utterance], folder: Path) -> None:
    prompts = {utterance.prompt_audio.resolve() for utterance in utterances if isinstance(utterance.prompt_audio, Path)}
    for utterance in utterances:
        if (output := folder.resolve() / f"{utterance.id}.wav") in prompts:
            raise InputError(
                f"The audio for {utterance.id} would overwrite the prompt {output}. Choose another --log-dir"
            )


def _save_prompt(folder: Path, source: Path | bytes) -> str:
    """A copy in the run's folder lets another host score it."""
    samples, rate = decode(source)
    name = f"prompts/{hashlib.sha256(samples.data).hexdigest()[:16]}.wav"
    save_audio(folder / name, samples, rate)
    return name


def _rtf_text(level: Level) -> str:
    """With the keys that scripts read from upstream's file."""
    summary = level.summary
    audio, seconds = summary["audio_seconds"], summary["seconds"]
    lines = [
        f"RTF: {summary.get('rtf', np.nan):.4f}",
        f"total_duration: {audio:.3f} seconds",
        f"({audio / 3600:.2f} hours)",
        f"processing time: {seconds:.3f} seconds ({seconds / 3600:.2f} hours)",
    ]
    if latencies := [request.latency for request in level.requests if request.cause is None]:
        lines.append(f"latency_variance: {1000 * np.var(latencies):.2f}")  # upstream's unit: s² times 1,000
    for name in ("latency", "first_audio"):
        if f"{name}_mean_ms" in summary:
            lines += [f"{name}_{rank}_percentile_ms: {summary[f'{name}_p{rank}_ms']:.2f}" for rank in PERCENTILES]
            lines.append(f"average_{name}_ms: {summary[f'{name}_mean_ms']:.2f}")
    lines += [f"{key}: {summary[key]:.0f}" for key in ("underruns", "requests", "failures") if key in summary]
    return "\n".join(lines) + "\n"


def _statistics_text(client: GrpcClient, level: Level) -> str:
    lines = [
        "Triton's statistics since it started. The models hand each request to their own scheduler and return, so",
        "Triton times only that hand-off, and sees batches of 1. The stages at the end show this run's time.",
    ]
    try:
        for model in client.statistics().get("model_stats", []):
            lines += _model_lines(model) if "last_inference" in model else []
    except F5ServeError as error:
        lines += ["", f"The statistics could not be read: {error}"]
    lines.append("")
    lines += [
        f"stage {name}: {each['count']} times, avg {each['mean_ms']:.2f} ms" for name, each in level.stages.items()
    ]
    return "\n".join(lines) + "\n"


def _model_lines(model: dict[str, Any]) -> list[str]:
    def seconds(statistics: dict[str, Any], key: str) -> float:
        return int(statistics.get(key, {}).get("ns", 0)) / 1e9  # protobuf leaves zeros out

    parts = ("queue", "compute_infer", "compute_input", "compute_output")
    totals = [f"{part.replace('_', ' ')} time {seconds(model['inference_stats'], part):.2f} s" for part in parts]
    lines = ["", f"model name is {model['name']}", ", ".join(totals)]
    for batch in model.get("batch_stats", []):
        count = int(batch["compute_infer"]["count"])
        mean = 1000 * seconds(batch, "compute_infer") / count
        lines.append(f"batch_size {batch['batch_size']}: {count} times, avg_infer_time {mean:.2f} ms")
    return lines
