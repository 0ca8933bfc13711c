"""Time every engine that passes its check, then upstream, and show them side by side."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from rich.console import Console
from rich.table import Table

from f5serve import __version__
from f5serve.bench.engine import EngineBench, EngineRuns, Figures
from f5serve.bench.seeded import with_random_weights
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.core.writing import write_file
from f5serve.engine.registry import engine_candidates, select_engine
from f5serve.families.base import Family
from f5serve.families.registry import open_family
from f5serve.nn.device import device_name, resolve_device
from f5serve.nn.flow import Network

VERSION = 1  # of the JSON report

console = Console(markup=False, highlight=False)


def report_engines(
    settings: Settings, runs: EngineRuns, *, random_weights: bool, upstream: bool, output: Path | None
) -> None:
    with TemporaryDirectory() as scratch:
        if random_weights:
            family = open_family(with_random_weights(settings, Path(scratch)))
        else:
            family = open_family(settings).resolved()
        about = {
            "model": f"{settings.model}{' with random weights' if random_weights else ''}",
            "device": device_name(resolve_device(settings)),
            "steps": family.info.defaults.steps,
            "f5serve": __version__,
            "torch": str(torch.__version__),
        }
        network = family.load_network()
        bench = EngineBench(family, network, runs)
        results = list(_time_engines(bench, family, network))
        if upstream:
            try:
                results.append(bench.upstream())
            except Exception as error:  # another project's code, which must not cost the figures already made
                cause = error if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
                console.print(f"Upstream was not timed. {cause}")
    console.print("{model} on {device} at {steps} steps, f5serve {f5serve}, torch {torch}".format(**about))
    console.print(_table(results))
    if output:
        report = {"version": VERSION, **about, "plan": asdict(runs), "results": [asdict(each) for each in results]}
        write_file(output, json.dumps(report, indent=2) + "\n")


def _time_engines(bench: EngineBench, family: Family, network: Network) -> Iterator[Figures]:
    """As in serving, `auto` goes on past an engine that fails, and the last one left must pass."""
    candidates, timed = engine_candidates(family.settings), False
    for candidate in candidates:
        named = replace(family.settings, engine=candidate.name)
        try:
            chosen = select_engine(open_family(named)).chosen
        except SetupError as error:
            if candidate is candidates[-1] and not timed:
                raise
            console.print(str(error))
            continue
        timed = True
        yield bench.ours(candidate.name, partial(chosen.candidate.load, network, named, chosen.folder))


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
