"""Puts the commands together."""

from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli import audit as auditing
from concord_registry.cli import crossvalidate as resampling
from concord_registry.cli import demo, people, plugin, trials
from concord_registry.cli import inspect as inspecting
from concord_registry.cli import plugin_commands as extending
from concord_registry.cli import report as reporting
from concord_registry.cli import score as scoring
from concord_registry.cli import serve as serving
from concord_registry.cli import show as browsing
from concord_registry.cli import store as storing
from concord_registry.cli import validate as validating
from concord_registry.cli import versions as authoring
from concord_registry.cli.options import Json, Session
from concord_registry.plugins import Plugins


def _start(
    context: typer.Context,
    store: Annotated[
        Path | None,
        typer.Option(help="The store's folder. Default: CONCORD_STORE, else ./registry_store."),
    ] = None,
    key: Annotated[
        Path | None, typer.Option(help="Your Ed25519 key. Default: CONCORD_KEY, else your own.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train, lock and score gene-expression signatures, and prove it afterwards."""
    context.obj = Session(store, key, as_json)


def build() -> typer.Typer:
    app = typer.Typer(
        callback=_start,
        no_args_is_help=True,
        add_completion=False,
        # Rich's help takes longer to import than all the rest, and its tracebacks show values.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for part in (
        demo,
        authoring,
        resampling,
        validating,
        scoring,
        inspecting,
        browsing,
        reporting,
        people,
        trials,
        auditing,
        plugin,
        storing,
        serving,
    ):
        app.add_typer(part.app)
    app.add_typer(extending.plugin_commands(app, Plugins()))
    return app
