"""The files that upstream's client_grpc.py writes, with the keys that scripts read from them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from f5serve.bench.outcome import PERCENTILES
from f5serve.bench.report import Level
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import F5ServeError
from f5serve.core.writing import write_file


def write_rtf(path: Path, level: Level) -> None:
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
    write_file(path, "\n".join(lines) + "\n")


def write_model_config(path: Path, client: GrpcClient) -> None:
    write_file(path, json.dumps(client.model_config(), indent=4) + "\n")


def write_statistics(path: Path, client: GrpcClient, level: Level) -> None:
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
    write_file(path, "\n".join(lines) + "\n")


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
