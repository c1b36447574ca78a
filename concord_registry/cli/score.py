"""The `score` command."""

from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, Output, Ref, outside_store, registry, wants_json
from concord_registry.cli.output import destination, emit
from concord_registry.cli.report_options import folder

app = typer.Typer()


@app.command()
def score(
    context: typer.Context,
    ref: Ref,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Expression files.")],
    output: Output = None,
    expect: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Refuse any other signature.")
    ] = None,
    pages: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            callback=outside_store,
            help="Write a one-page result for each sample to this folder.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score samples with a locked version, and record the results."""
    store = registry(context)
    with folder(pages), destination(output, files) as file:
        results = store.score(ref, files, expect=expect)
        about = results.attrs
        emit(
            context,
            results.assign(meaning=about["meaning"]) if wants_json(context) else results,
            file,
        )
    counts = ", ".join(f"{n:,} {call}" for call, n in results["call"].value_counts().items())
    say(f"{results['signature'].iloc[0]} scored {len(results):,} sample(s): {counts}.")
    say(f"Score: {about['meaning']}.\nCalls: {about['thresholds']}.")
    say(f"Recorded as ledger entry {about['entry']}.")
    if pages is not None:
        say(f"Wrote {len(store.patient_pages(results).save(pages)):,} page(s) to {pages}.")
