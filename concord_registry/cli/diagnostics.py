"""Shows the tables and curves that a plugin's command returns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.output import emit, print_table

if TYPE_CHECKING:
    from concord_contracts.diagnostics import Diagnostic

PREVIEW_ROWS = 20


def present(context: typer.Context, diagnostics: Sequence[Diagnostic], file: Path | None) -> None:
    """Emit the first table as the result, and show the head of any other beside the messages."""
    tables = [diagnostic for diagnostic in diagnostics if diagnostic.kind == "table"]
    for table in tables:
        if table is tables[0]:
            emit(context, table.frame(), file)
        else:
            print_table(table.frame().head(PREVIEW_ROWS), table.title, stderr=True)
        if table.note:
            say(table.note)
