"""The `audit` commands."""

from dataclasses import asdict

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, registry
from concord_registry.cli.output import emit, emit_row

app = typer.Typer()
audit = typer.Typer(help="Read the records, and prove them.", no_args_is_help=True)
app.add_typer(audit, name="audit")


@audit.command()
def log(context: typer.Context, as_json: Json = False) -> None:
    """List the ledger's entries."""
    emit(context, registry(context).audit_log())


@audit.command()
def verify(context: typer.Context, as_json: Json = False) -> None:
    """Check the chain, the signings, every stored object, and MLflow."""
    found = asdict(registry(context).audit_verify())
    for note in found.pop("notes"):
        say(f"Note: {note}")
    say("The store verifies.")
    emit_row(context, found)
