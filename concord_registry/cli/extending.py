"""`methods`, and the commands that plugins add."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import typer

from concord_contracts.commands import Command
from concord_registry.cli.diagnostics import present
from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, Output, registry, wants_json
from concord_registry.cli.output import destination, emit, emit_json
from concord_registry.plugins import Plugins

app = typer.Typer()


@app.command()
def methods(
    context: typer.Context,
    method: Annotated[str | None, typer.Argument(help="Show this method's parameters.")] = None,
    as_json: Json = False,
) -> None:
    """List the installed methods, or one method's parameters."""
    import pandas as pd

    found = registry(context).methods(method)
    if wants_json(context):
        emit_json(found)
    elif method is None:
        emit(context, pd.DataFrame(found, columns=["name", "summary", "plugin"]))
    else:
        say(f"{method}: {found[0]['summary']}.\nScore: {found[0]['meaning']}.")
        rows = [
            (p["name"], "(required)" if p["required"] else p["default"], p["description"])
            for p in found[0]["params"]
        ]
        emit(context, pd.DataFrame(rows, columns=["parameter", "default", "description"]))


def plugin_commands() -> typer.Typer:
    commands = typer.Typer()
    for name, offers in Plugins().commands.items():
        commands.command(name)(_shell(offers[0].item))
    return commands


def _shell(command: Command) -> Callable[..., None]:
    """Wrap a command in a function whose signature Typer can read."""
    _, *own = inspect.signature(command.run, eval_str=True).parameters.values()

    def run(
        context: typer.Context, *, output: Output = None, as_json: Json = False, **given: Any
    ) -> None:
        with destination(output) as file:
            present(context, registry(context).run(command.name, **given), file)

    context, *shared, _ = inspect.signature(run).parameters.values()
    run.__signature__ = inspect.Signature([context, *map(_for_typer, own), *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {}
    run.__doc__ = command.run.__doc__
    return run


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    annotation = parameter.annotation
    kind, text = (
        get_args(annotation)[:2] if get_origin(annotation) is Annotated else (annotation, "")
    )
    marker = typer.Option if parameter.kind is parameter.KEYWORD_ONLY else typer.Argument
    return parameter.replace(annotation=Annotated[kind, marker(help=text)])
