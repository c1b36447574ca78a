"""Shows the tables and curves that a plugin's command returns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.output import check_apart, check_not_input, emit, print_table
from concord_registry.outputs import replacing, to_csv

if TYPE_CHECKING:
    from concord_contracts.diagnostics import Diagnostic

PREVIEW_ROWS = 20


def present(context: typer.Context, diagnostics: Sequence[Diagnostic], file: Path | None) -> None:
    """Emit the first table as the result, and show how the others start beside the messages."""
    tables = [diagnostic for diagnostic in diagnostics if diagnostic.kind == "table"]
    for table in tables[:1]:
        emit(context, table.frame(), file)
        if table.note:
            say(table.note)
    for table in tables[1:]:
        shown = table.frame().iloc[:PREVIEW_ROWS]
        print_table(shown, table.title, stderr=True)
        if len(shown) < len(table.rows):
            say(f"These are the first {len(shown)} of {len(table.rows):,} rows; --tables has all.")
        if table.note:
            say(table.note)


def save_tables(
    diagnostics: Sequence[Diagnostic], folder: Path, inputs: Sequence[Path], output: Path | None
) -> None:
    """The files take their names from the results, so only now can a clash be told."""
    from concord_registry.reports.formats import file_stems

    tables = [diagnostic for diagnostic in diagnostics if diagnostic.kind == "table"]
    paths = [folder / f"{stem}.csv" for stem in file_stems(table.title for table in tables)]
    for path in paths:
        check_not_input(path, inputs)
    # The first table is the result, so those two may share a file.
    for path in paths[1:]:
        check_apart(path, output)
    for path, table in zip(paths, tables, strict=True):
        with replacing(path) as draft:
            draft.write_text(to_csv(table.frame()), encoding="utf-8", newline="")
    say(f"Wrote {len(tables)} table(s) to {folder}.")
