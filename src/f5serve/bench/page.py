"""The HTML report: one file with its plot and clips inside, and no script."""

import base64
import io
import logging
from pathlib import Path

import soundfile

from f5serve.bench.outcome import Outcome
from f5serve.bench.quality import read_saved
from f5serve.bench.report import Report
from f5serve.bench.tables import headline, tables
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra

log = logging.getLogger(__name__)

CLIPS = 5  # in each list
_CLIP_SECONDS = 60


def render_page(report: Report, plot: bytes, folder: Path) -> str:
    with needs_extra("bench", "Writing the HTML report"):
        import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        headline=headline(report),
        tables=tables(report),
        plot=_data_url("image/png", plot),
        worst=worst_clips([request for level in report.levels for request in level.requests]),
        embed=lambda name: _embed(folder, name),
    )


def worst_clips(requests: list[Outcome]) -> dict[str, list[Outcome]]:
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
    return {heading: clips[:CLIPS] for heading, clips in lists.items() if clips}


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
