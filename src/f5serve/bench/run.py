"""A closed-loop run over a test set, which leaves its audio and upstream's files in a folder."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from f5serve.audio.decode import decode
from f5serve.audio.files import save_audio
from f5serve.bench import traffic
from f5serve.bench.outcome import Outcome
from f5serve.bench.session import Session
from f5serve.bench.settings import Loop
from f5serve.bench.upstream_files import write_model_config, write_rtf, write_statistics
from f5serve.client.manifest import Entry
from f5serve.core.errors import InputError


def run_test_set(session: Session, folder: Path, loop: Loop) -> None:
    """Send the entries, going round them again if need be. Each one's first result is saved."""
    entries, name = session.workload.entries, session.workload.upstream_name or session.workload.name
    if loop.requests is None and loop.seconds is None:
        loop = replace(loop, requests=len(entries))
    loop = replace(loop, num_tasks=min(loop.num_tasks, loop.requests or loop.num_tasks))
    _refuse_overwriting_prompts(entries, folder)
    write_model_config(folder / f"model_config-{name}.json", session.client)  # first, to prove the folder writable
    saved: list[tuple[Entry, Outcome]] = []

    def keep(number: int, outcome: Outcome, pieces: list[np.ndarray]) -> None:
        if number >= len(entries):
            return
        path = folder / f"{outcome.id}.wav"
        try:
            if outcome.cause is None:
                save_audio(path, np.concatenate(pieces))
                outcome.audio = path.name
                saved.append((entries[number], outcome))
        except InputError as error:
            outcome.cause, outcome.error = "not_saved", str(error)

    warmup = int(loop.requests != 1) if loop.warmup is None else loop.warmup
    session.report.settings |= {"tasks": loop.num_tasks, "batch_size": loop.batch_size, "warmup": warmup}
    session.warm_up(warmup)
    pattern, log_every = partial(traffic.closed_loop, loop=loop), loop.log_interval * loop.num_tasks
    level, _ = session.measure(loop.num_tasks, pattern, total=loop.requests, log_every=log_every, keep=keep)
    session.report.levels.append(level)
    prompts = {entry.prompt_audio: "" for entry, _ in saved}
    for entry, outcome in saved:
        prompts[entry.prompt_audio] = prompts[entry.prompt_audio] or _save_prompt(entry.prompt_audio, folder)
        outcome.prompt = prompts[entry.prompt_audio]
    write_rtf(folder / f"rtf-{name}.txt", level)
    write_statistics(folder / f"stats_summary-{name}.txt", session.client, level)


def _refuse_overwriting_prompts(entries: list[Entry], folder: Path) -> None:
    prompts = {entry.prompt_audio.resolve() for entry in entries if isinstance(entry.prompt_audio, Path)}
    for entry in entries:
        if (output := folder.resolve() / f"{entry.id}.wav") in prompts:
            raise InputError(f"The audio for {entry.id} would overwrite the prompt {output}. Choose another --log-dir")


def _save_prompt(source: Path | bytes, folder: Path) -> str:
    """A copy in the run's folder lets another host score it."""
    samples, rate = decode(source)
    name = f"prompts/{hashlib.sha256(samples.data).hexdigest()[:16]}.wav"
    save_audio(folder / name, samples, rate)
    return name
