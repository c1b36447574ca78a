"""Checks on the files that a command is told to write."""

from pathlib import Path

import typer


def outside_store(context: typer.Context, output: Path | None) -> Path | None:
    """An option's callback, so that no result is written over the store's own files."""
    if output is not None:
        from concord_registry.store.store import Store

        Store(context.obj.store).require_outside(output)
    return output
