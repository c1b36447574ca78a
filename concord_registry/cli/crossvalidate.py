"""Cross-validation and screens."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, Output, registry
from concord_registry.cli.output import check_apart, destination, emit

app = typer.Typer()

Folds = Annotated[int, typer.Option(help="Outer folds.")]


@app.command()
def crossvalidate(
    context: typer.Context,
    studies: Annotated[list[Path], typer.Argument(metavar="STUDY...", help="Study files.")],
    permutations: Annotated[
        int, typer.Option(metavar="N", help="Shuffle the outcomes N times, for a p-value.")
    ] = 0,
    folds: Folds = 5,
    repeats: Annotated[int, typer.Option(help="Times that the folds are dealt.")] = 2,
    scores: Annotated[
        Path | None, typer.Option(help="Also write each held-out score and call here.")
    ] = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Refit whole studies inside the same folds, and compare them."""
    check_apart(output, scores)
    with destination(output, studies) as file, destination(scores, studies) as scores_file:
        result = registry(context).crossvalidate(
            studies, folds=folds, repeats=repeats, permutations=permutations
        )
        emit(context, result.table, file)
        if scores_file is not None:
            emit(context, result.scores, scores_file)
    for row in result.table[result.table["versus"].isna()].to_dict("records"):
        say(
            f"{row['study']} is {row['verdict']}: {row['basis']} {row['measure']} "
            f"{row['estimate']:.2f} (95% interval {row['low']:.2f} to {row['high']:.2f})"
            + (f", permutation p = {row['p']:.2g}." if permutations else ".")
        )


@app.command()
def screen(
    context: typer.Context,
    study: Annotated[Path, typer.Argument(help="A study file, written for any one of the drugs.")],
    drugs: Annotated[
        str, typer.Option(metavar="A,B|all", help="Columns of the training cohort's table.")
    ] = "all",
    folds: Folds = 5,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Cross-validate one study for many drugs, and rank them."""
    # Read as a line of CSV, since chemical names have commas and so need quotes.
    names = [
        name.strip()
        for row in csv.reader(drugs.splitlines(), skipinitialspace=True)
        for name in row
    ]
    with destination(output, [study]) as file:
        table = registry(context).screen(study, "all" if drugs == "all" else names, folds=folds)
        emit(context, table, file)
    say(
        f"{table['p'].count()} of {len(table)} drug(s) could be judged; "
        f"{(table['fdr'] < 0.05).sum()} are better than chance at an FDR of 0.05."
    )
