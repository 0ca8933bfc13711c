"""Time every engine that passes its check, then upstream, and show them side by side."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from rich.console import Console
from rich.table import Table

from f5serve import __version__
from f5serve.bench.engine import EngineBench, Figures, Plan
from f5serve.core.errors import SetupError
from f5serve.core.fields import check_choice
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.core.writing import write_file
from f5serve.engine.registry import engine_candidates, select_engine
from f5serve.families.f5.load import Checkpoint, load_checkpoint
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.families.f5.variant import settle_variant
from f5serve.nn.device import device_name, resolve_device

VERSION = 1  # of the JSON report

console = Console(markup=False, highlight=False)


def report_engines(
    settings: Settings, plan: Plan, *, random_weights: bool, upstream: bool, output: Path | None
) -> None:
    device = resolve_device(settings)
    about = {
        "model": f"{settings.model}{' with random weights' if random_weights else ''}",
        "device": device_name(device),
        "steps": Options.steps,
        "f5serve": __version__,
        "torch": str(torch.__version__),
    }
    with _model(settings, random_weights) as settings:
        checkpoint = load_checkpoint(settings)
        bench = EngineBench(checkpoint, settings, plan)
        results = list(_time_engines(bench, checkpoint, settings))
        if upstream:
            try:
                results.append(bench.upstream())
            except SetupError as error:
                console.print(f"Upstream was not timed. {error}")
    console.print("{model} on {device} at {steps} steps, f5serve {f5serve}, torch {torch}".format(**about))
    console.print(_table(results))
    if output:
        report = {"version": VERSION, **about, "plan": asdict(plan), "results": [asdict(each) for each in results]}
        write_file(output, json.dumps(report, indent=2) + "\n")


@contextmanager
def _model(settings: Settings, random_weights: bool) -> Iterator[Settings]:
    if not random_weights:
        yield settle_variant(settings)
        return
    check_choice("With --random-weights, --model", settings.model, tuple(STOCK_SPECS))
    with TemporaryDirectory() as folder:
        seeded = write_seeded_model(Path(folder), STOCK_SPECS[settings.model])
        yield replace(settings, model=seeded.model, config=seeded.config, vocab=seeded.vocab, vocoder=seeded.vocoder)


def _time_engines(bench: EngineBench, checkpoint: Checkpoint, settings: Settings) -> Iterator[Figures]:
    """As in serving, `auto` goes on past an engine that fails, and the last one left must pass."""
    candidates, timed = engine_candidates(settings), False
    for candidate in candidates:
        named = replace(settings, engine=candidate.name)
        try:
            chosen = select_engine(named).chosen
        except SetupError as error:
            if candidate is candidates[-1] and not timed:
                raise
            console.print(str(error))
            continue
        timed = True
        yield bench.ours(candidate.name, partial(chosen.candidate.load, checkpoint, named, chosen.folder))


def _table(results: list[Figures]) -> Table:
    baseline = next((each.speed.single_ms for each in results if each.name == "upstream"), None)
    table = Table("", box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for heading in ("one, ms", "speed-up", "audio s/s", "TFLOP/s", "mixed", "mel error", "GB"):
        table.add_column(heading, justify="right")
    for each in results:
        table.add_row(
            f"{each.name} {each.precision}",
            f"{each.speed.single_ms:.1f}",
            f"{baseline / each.speed.single_ms:.1f}" if baseline else "",
            f"{each.speed.audio_per_second:.1f}",
            f"{each.teraflops:.3g}",
            f"{each.mixed_share:.0%}" if each.mixed_share else "",
            f"{each.mel_error:.1e}",
            f"{each.peak_gigabytes:.1f}" if each.peak_gigabytes else "",
        )
        for steps, speed in each.by_steps.items():
            table.add_row(f"  {steps} steps", f"{speed.single_ms:.1f}", "", f"{speed.audio_per_second:.1f}")
    return table
