"""Reports and comparisons of versions."""

from pathlib import Path
from typing import Annotated

import typer

from concord_contracts.commands import conditions
from concord_contracts.errors import InputError
from concord_registry.cli.messages import say
from concord_registry.cli.options import (
    ClinicalFile,
    Exclude,
    Json,
    Output,
    Ref,
    Where,
    outside_store,
    registry,
    wants_json,
)
from concord_registry.cli.output import check_apart, destination, emit, emit_json, print_table
from concord_registry.cli.report_options import Format, PlotFormat, Plots, ReportFile, publishing

app = typer.Typer()


@app.command()
def report(
    context: typer.Context,
    ref: Ref,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.html",
            callback=outside_store,
            help="Write the card here.",
        ),
    ] = None,
    plots: Plots = None,
    plot_format: PlotFormat = Format.svg,
) -> None:
    """Write a version's signature card."""
    if output is None and plots is None:
        raise InputError("The card has nowhere to go.", "Give -o FILE.html, or --plots DIR.")
    with publishing(output, plots, plot_format) as publish:
        publish(lambda: registry(context).report(ref))


@app.command()
def diff(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="NAME or NAME:VERSION.")],
    new: Annotated[str, typer.Argument(help="NAME or NAME:VERSION.")],
    file: Annotated[
        Path | None, typer.Argument(help="Expression of a cohort, to count the calls that change.")
    ] = None,
    clinical: ClinicalFile = None,
    where: Where = None,
    exclude: Exclude = None,
    output: Output = None,
    report: ReportFile = None,
    plots: Plots = None,
    plot_format: PlotFormat = Format.svg,
    as_json: Json = False,
) -> None:
    """Say what changed between two versions."""
    inputs = [path for path in (file, *(clinical or ())) if path]
    check_apart(output, report)
    with (
        destination(output, inputs) as draft,
        publishing(report, plots, plot_format, inputs) as publish,
    ):
        found = registry(context).diff(
            old, new, file, clinical=clinical, where=conditions(where), exclude=conditions(exclude)
        )
        say(found.summary)
        cross = found.cross_table()
        if wants_json(context):
            emit_json(found.to_dict(), draft)
        elif cross is None:
            emit(context, found.changes, draft)
        else:
            print_table(found.changes, stderr=True)
            say(f"\n{cross.note}")
            emit(context, cross.frame(), draft)
        publish(found.report)
