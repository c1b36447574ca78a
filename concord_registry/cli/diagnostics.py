"""Shows the tables and curves that a plugin's command returns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.output import emit, print_table
from concord_registry.export import replacing, to_csv

if TYPE_CHECKING:
    from concord_contracts.diagnostics import Diagnostic

PREVIEW_ROWS = 20


def present(
    context: typer.Context, diagnostics: Sequence[Diagnostic], file: Path | None, kept: bool = False
) -> None:
    """Emit the first table as the result, and show the others beside the messages.

    They are cut short only if they are `kept` whole in some file.
    """
    tables = [diagnostic for diagnostic in diagnostics if diagnostic.kind == "table"]
    for table in tables[:1]:
        emit(context, table.frame(), file)
        if table.note:
            say(table.note)
    for table in tables[1:]:
        shown = table.frame().iloc[: PREVIEW_ROWS if kept else None]
        print_table(shown, table.title, stderr=True)
        if len(shown) < len(table.rows):
            say(f"These are the first {len(shown)} of {len(table.rows):,} rows.")
        if table.note:
            say(table.note)


def save_tables(diagnostics: Sequence[Diagnostic], folder: Path) -> None:
    from concord_registry.reports.formats import file_stems

    tables = [diagnostic for diagnostic in diagnostics if diagnostic.kind == "table"]
    for stem, table in zip(file_stems(t.title for t in tables), tables, strict=True):
        with replacing(folder / f"{stem}.csv") as draft:
            draft.write_text(to_csv(table.frame()), encoding="utf-8", newline="")
    say(f"Wrote {len(tables)} table(s) to {folder}.")
