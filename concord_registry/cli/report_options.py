"""The options and the one way by which a command writes a report and its plots."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import outside_store
from concord_registry.cli.output import output_file

if TYPE_CHECKING:
    from concord_registry.reports import Report


class Format(StrEnum):
    svg = "svg"
    png = "png"


ReportFile = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="FILE.html", callback=outside_store, help="Write a report here."
    ),
]
Plots = Annotated[
    Path | None,
    typer.Option(
        "--plots", metavar="DIR", callback=outside_store, help="Write each plot to this folder."
    ),
]
PlotFormat = Annotated[Format, typer.Option("--plot-format", help="The plots' format.")]


@contextmanager
def publishing(
    html: Path | None,
    plots: Path | None = None,
    plot_format: Format = Format.svg,
    inputs: Sequence[Path] = (),
) -> Iterator[Callable[[Callable[[], Report]], None]]:
    """Refuse a bad destination before the work, and give `publish(make_report)` for after it.

    The report is made only if a file was asked for, since matplotlib is slow to import.
    """

    def publish(make: Callable[[], Report]) -> None:
        if draft is None and plots is None:
            return
        report = make()
        if draft is not None:
            draft.write_text(report.html(), encoding="utf-8")
        if plots is not None:
            written = report.save_plots(plots, plot_format.value)
            say(f"Wrote {len(written)} plot(s) to {plots}.")

    if html is not None:
        from concord_registry.reports.report import check_html_name

        check_html_name(html)
    with output_file(html, inputs) as draft, folder(plots):
        yield publish
    if html is not None:
        say(f"Wrote the report to {html}.")


@contextmanager
def folder(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    from concord_registry.reports.folders import filling

    with filling(path):
        yield
