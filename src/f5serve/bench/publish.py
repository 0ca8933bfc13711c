"""Write a report in all its forms."""

from pathlib import Path

from f5serve.bench.page import render_page
from f5serve.bench.plots import plot
from f5serve.bench.report import Report
from f5serve.bench.tables import headline, tables
from f5serve.core.errors import SetupError
from f5serve.core.writing import write_file


def publish(report: Report, path: Path) -> str:
    """Write the JSON at `path`, with the plot and the page beside it, and return the text for a terminal."""
    report.save(path)
    try:
        image = plot(report)
        write_file(path.with_suffix(".png"), image)
        write_file(path.with_suffix(".html"), render_page(report, image, path.parent))
        written = f"Wrote {path}, .png and .html"
    except SetupError as error:  # a client-only install still gets its figures
        written = f"Wrote {path}. {error}"
    return "\n\n".join([*map(str, tables(report)), written, headline(report)])
