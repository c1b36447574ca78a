"""The `validate` command."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from concord_contracts.commands import conditions
from concord_registry.cli.messages import say
from concord_registry.cli.options import (
    Exclude,
    Json,
    Ref,
    Where,
    listed,
    outside_store,
    registry,
    wants_json,
)
from concord_registry.cli.output import emit, emit_json, on_terminal, print_table
from concord_registry.cli.report_options import Format, PlotFormat, Plots, publishing

if TYPE_CHECKING:
    from concord_registry.validation.result import Validation

app = typer.Typer()


class Leaked(StrEnum):
    refuse = "refuse"
    exclude = "exclude"
    apparent = "apparent"


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text)


@app.command()
def validate(
    context: typer.Context,
    ref: Ref,
    file: Annotated[Path, typer.Argument(help="Expression of the validation cohort.")],
    clinical: Annotated[
        list[Path],
        typer.Option(help="Its outcomes, by sample id. Repeat it to join several tables."),
    ],
    response: Annotated[str | None, _column("A binary response.")] = None,
    time: Annotated[str | None, _column("Time to the event or the last follow-up.")] = None,
    event: Annotated[str | None, _column("Whether the event was seen.")] = None,
    activity: Annotated[str | None, _column("A drug's measured activity.")] = None,
    sensitive: Annotated[
        str | None, typer.Option(metavar="high|low", help="Which activity means sensitive.")
    ] = None,
    positive: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="What marks a response or an event.")
    ] = None,
    where: Where = None,
    exclude: Exclude = None,
    covariates: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns to adjust for.")
    ] = None,
    arm: Annotated[str | None, _column("The treatment, to test against the call.")] = None,
    landmarks: Annotated[
        str | None, typer.Option(metavar="T[,U]", help="Times at which to give survival.")
    ] = None,
    leaked: Annotated[
        Leaked, typer.Option(help="What to do with samples seen in training, or repeated.")
    ] = Leaked.refuse,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="REPORT.html", callback=outside_store, help="Write a report."
        ),
    ] = None,
    plots: Plots = None,
    plot_format: PlotFormat = Format.svg,
    as_json: Json = False,
) -> None:
    """Hold a version against a cohort's outcomes, at its frozen threshold."""
    # Registry validates the times, and names what is wrong.
    times: Any = listed(landmarks) or ()
    with publishing(output, plots, plot_format, [file, *clinical]) as publish:
        result = registry(context).validate(
            ref,
            file,
            clinical,
            response=response,
            time=time,
            event=event,
            activity=activity,
            sensitive=sensitive,
            positive=positive or (),
            where=conditions(where),
            exclude=conditions(exclude),
            covariates=listed(covariates) or (),
            arm=arm,
            landmarks=times,
            leaked=leaked.value,
        )
        _emit(context, result)
        publish(result.report)


def _emit(context: typer.Context, result: Validation) -> None:
    from concord_registry.validation.statistic import for_reading

    if wants_json(context):
        emit_json(result.to_dict())
    elif on_terminal():
        print_table(for_reading(s for s in result.statistics if s.computed).drop(columns="note"))
    else:
        emit(context, result.table())
    flow, headline, signature = result.flow, result.headline, result.patients.signature
    say(f"{result.version}: {headline.label} {headline.figure}, {result.label}.")
    say(
        f"Analysed {flow.analysed} of {flow.received} samples: {flow.excluded} excluded, "
        f"{flow.no_outcome} without an outcome, {flow.leaked} leaked, {flow.no_call} no-call."
    )
    say(f"Score: {signature.meaning}.\nCalls: {signature.thresholds}.")
    for line in (*result.leakage.allowed, *result.not_computed):
        say(line)
    name = result.version.partition(":")[0]
    say(f"This is validation {result.look} of all versions of {name}; ledger entry {result.entry}.")
