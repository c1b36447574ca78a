"""The `plugin` commands, for method authors."""

from pathlib import Path
from typing import Annotated

import typer

from concord_contracts.errors import PluginError
from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, registry
from concord_registry.cli.output import emit

app = typer.Typer()
plugin = typer.Typer(help="Start and check a method of your own.", no_args_is_help=True)
app.add_typer(plugin, name="plugin")


@plugin.command()
def new(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder; it names the method.")
    ],
    as_json: Json = False,
) -> None:
    """Write an installable package with a working method, a study and tests."""
    import pandas as pd

    files = registry(context).plugin_new(folder)
    emit(context, pd.DataFrame({"file": [str(file) for file in files]}))
    say(f"Install it beside Concord with `pip install -e {folder}`. Its README has the next steps.")


@plugin.command()
def check(
    context: typer.Context,
    method: Annotated[str, typer.Argument(help="An installed method.")],
    as_json: Json = False,
) -> None:
    """Hold a method to the contract, on simulated data."""
    checks = registry(context).plugin_check(method)
    emit(context, checks)
    if len(failed := checks[~checks["passed"]]):
        first = failed.iloc[0]
        raise PluginError(f"{len(failed)} check(s) failed. {first['cause']}", first["remedy"])
    say(f"'{method}' passes all {len(checks)} checks.")
