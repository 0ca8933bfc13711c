"""Write a report in all its forms: JSON, a plot, and one HTML file with the plot and clips inside and no script."""

import base64
import io
import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from f5serve.bench.quality import read_saved
from f5serve.bench.report import LOADS, Outcome, Report
from f5serve.bench.tables import WAITS, headline, tables
from f5serve.core.errors import InputError, SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.writing import write_file

log = logging.getLogger(__name__)

_CLIPS = 5  # in each list
_CLIP_SECONDS = 60
_BLUE, _RED, _GREY = "#1f6fb2", "#c0392b", "#666666"


def publish(report: Report, path: Path) -> str:
    """Write the JSON at `path`, with the plot and the page beside it, and return the text for a terminal."""
    report.save(path)
    try:
        image = plot(report)
        write_file(path.with_suffix(".png"), image)
        write_file(path.with_suffix(".html"), _page(report, image, path.parent))
        written = f"Wrote {path}, .png and .html"
    except SetupError as error:  # a client-only install still gets its figures
        written = f"Wrote {path}. {error}"
    return "\n\n".join([*map(str, tables(report)), written, headline(report)])


def plot(report: Report) -> bytes:
    """Latency against load for a sweep. For a run, each request's wait and their distribution."""
    with needs_extra("bench", "Drawing plots"):
        from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), dpi=130, layout="constrained")
    if report.kind == "run":
        _draw_run(report, *figure.subplots(1, 2, width_ratios=(3, 2)))
    else:
        _draw_sweep(report, figure.subplots())
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    described = [report.deployment.get(key) for key in ("model", "engine", "precision", "gpu")]
    title = ", ".join(str(part)[-48:] for part in (*described, f"{report.settings['steps']} steps") if part)
    figure.suptitle(title, fontsize=10, parse_math=False)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _draw_run(report: Report, timeline: Any, distribution: Any) -> None:
    requests, label = report.levels[0].requests, f"{WAITS[report.wait]}, ms"
    good = [request for request in requests if request.cause is None]
    waits = np.array([1000 * getattr(request, report.wait) for request in good])
    timeline.scatter([request.started for request in good], waits, s=12, color=_BLUE)
    if failed := [(request.started, 1000 * request.latency) for request in requests if request.cause]:
        timeline.scatter(*zip(*failed, strict=True), marker="x", color=_RED, label="Failed", clip_on=False)
        timeline.legend()
    timeline.set(xlabel="Sent at, s", ylabel=label, ylim=(0, 1.05 * timeline.get_ylim()[1]))
    distribution.step(np.sort(waits), np.linspace(0, 100, len(waits) + 1)[1:], where="post", color=_BLUE, marker=".")
    distribution.set(xlabel=label, ylabel="Requests within, %", ylim=(0, 103))


def _draw_sweep(report: Report, axes: Any) -> None:
    loads = [level.load for level in report.levels]

    def series(rank: int) -> list[float]:
        return [level.summary.get(f"{report.wait}_p{rank}_ms", np.nan) for level in report.levels]

    axes.plot(loads, series(99), ".:", color=_BLUE, alpha=0.5, label="p99")
    axes.plot(loads, series(95), "o-", color=_BLUE, label="p95")
    axes.plot(loads, series(50), ".-", color=_GREY, label="p50")
    points = zip(report.levels, series(95), strict=True)
    if missed := [(level.load, wait) for level, wait in points if not report.meets_target(level)]:
        axes.scatter(*zip(*missed, strict=True), marker="X", s=80, color=_RED, zorder=3, label="Missed the target")
    axes.axhline(report.target_ms, color=_RED, linestyle="--", linewidth=1, label=f"Target, {report.target_ms:g} ms")
    axes.set(xlabel=f"Load, {LOADS[report.kind]}", ylabel=f"{WAITS[report.wait]}, ms", yscale="log")
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter(lambda value, _: f"{value:,.0f}" if f"{value:e}"[0] in "235" else "")
    axes.legend(fontsize=9)


def _page(report: Report, image: bytes, folder: Path) -> str:
    with needs_extra("bench", "Writing the HTML report"):
        import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        headline=headline(report),
        tables=tables(report),
        plot=_data_url("image/png", image),
        worst=_worst_clips([request for level in report.levels for request in level.requests]),
        embed=partial(_embed, folder),
    )


def _worst_clips(requests: list[Outcome]) -> dict[str, list[Outcome]]:
    """The worst by each score that was measured, under a heading. With no scores, the slowest."""
    saved = [request for request in requests if request.audio]
    lists = {
        "Most errors": sorted((each for each in saved if each.errors), key=lambda each: -(each.error_rate or 0)),
        "Least like their prompts": sorted(
            (each for each in saved if each.similarity is not None), key=lambda each: each.similarity or 0
        ),
    }
    if not any(lists.values()):
        lists = {"Slowest": sorted(saved, key=lambda each: -each.latency)}
    return {heading: clips[:_CLIPS] for heading, clips in lists.items() if clips}


def _embed(folder: Path, name: str | None) -> str | None:
    if name is None:
        return None
    try:
        samples, rate = read_saved(folder, name)
    except InputError as error:
        log.warning("A clip is left out of the page. %s", error)
        return None
    file = io.BytesIO()
    soundfile.write(file, samples[: _CLIP_SECONDS * rate], rate, "PCM_16", format="FLAC")
    return _data_url("audio/flac", file.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
