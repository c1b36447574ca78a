"""The `store` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, registry
from concord_registry.cli.output import emit_row

app = typer.Typer()
store = typer.Typer(help="Back up, restore and upgrade the store.", no_args_is_help=True)
app.add_typer(store, name="store")


@store.command()
def backup(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(help="A new folder. Default: ./concord-backup-TIME.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Take a consistent copy while the store is in use. The copy is a store itself."""
    made = registry(context).store_backup(folder)
    say(f"Wrote {made.place}. It holds patients' values, and no signing key.")
    emit_row(context, asdict(made))


@store.command()
def restore(
    context: typer.Context,
    backup: Annotated[Path, typer.Argument(help="A backup, or any embedded store's folder.")],
    as_json: Json = False,
) -> None:
    """Verify a backup, and copy it into a new folder or onto empty servers."""
    made = registry(context).store_restore(backup)
    say(f"The backup verifies, and is restored to {made.place}.")
    emit_row(context, asdict(made))


@store.command()
def upgrade(context: typer.Context, as_json: Json = False) -> None:
    """Migrate the store after an upgrade of Concord or MLflow."""
    done = registry(context).store_upgrade()
    if done.mlflow_kept:
        say(f"Migrated MLflow's database. The old one is kept as {done.mlflow_kept}.")
    say(f"The store is {'now ' if done.before != done.after else ''}up to date.")
    emit_row(context, asdict(done))
