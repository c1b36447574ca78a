"""Puts the commands that plugins add on the command line."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

import typer

from concord_contracts.commands import Command
from concord_contracts.errors import PluginError
from concord_contracts.progress import log
from concord_registry.cli.diagnostics import PREVIEW_ROWS, present, save_tables
from concord_registry.cli.messages import say
from concord_registry.cli.options import Json, Output, outside_store, registry
from concord_registry.cli.output import check_apart, destination
from concord_registry.cli.report_options import (
    Format,
    PlotFormat,
    Plots,
    ReportFile,
    folder,
    publishing,
)
from concord_registry.plugins import Offer, Plugins

if TYPE_CHECKING:
    from concord_contracts.diagnostics import Diagnostic
    from concord_registry.reports import Report

Tables = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", callback=outside_store, help="Write each table to this folder, as CSV."
    ),
]


def plugin_commands(host: typer.Typer, plugins: Plugins) -> typer.Typer:
    """Give the plugins' commands. None can replace one of the `host`'s, or break another."""
    commands, taken = typer.Typer(), _names(host)
    for name, offers in plugins.commands.items():
        if name in taken:
            log.warning(
                f"The '{name}' command of {offers[0].distribution} is ignored: "
                "Concord has one of that name."
            )
            continue
        try:
            trial = typer.Typer(add_completion=False)
            shell = trial.command()(_shell(offers[0].item))
            typer.main.get_command(trial)
        except Exception as error:
            anything = {"allow_extra_args": True, "ignore_unknown_options": True}
            commands.command(name, context_settings=anything)(_broken(offers[0], error))
        else:
            commands.command(name)(shell)
    return commands


def _names(group: typer.Typer) -> set[str]:
    """Typer's own listing would build every command a second time, at each start."""
    names = {
        command.name or typer.main.get_command_name(getattr(command.callback, "__name__", ""))
        for command in group.registered_commands
    }
    for part in group.registered_groups:
        if isinstance(part.name, str):
            names.add(part.name)
        elif part.typer_instance:
            names |= _names(part.typer_instance)
    return names


def _broken(offer: Offer[Command], error: Exception) -> Callable[[], None]:
    def refuse() -> None:
        """This command's plugin is broken."""
        raise PluginError(
            f"The parameters of '{offer.item.name}' cannot be put on a command line: {error}.",
            f"Tell the author of {offer.distribution}.",
        )

    return refuse


def _shell(command: Command) -> Callable[..., None]:
    """Wrap a command in a function whose signature Typer can read."""
    own = _parameters(command)

    def run(
        context: typer.Context,
        *,
        output: Output = None,
        report: ReportFile = None,
        tables: Tables = None,
        plots: Plots = None,
        plot_format: PlotFormat = Format.svg,
        as_json: Json = False,
        **given: Any,
    ) -> None:
        values = [v for value in given.values() for v in _each(value)]
        inputs = [value for value in values if isinstance(value, Path)]
        check_apart(output, report)
        with (
            destination(output, inputs) as file,
            publishing(report, plots, plot_format, inputs) as publish,
            folder(tables),
        ):
            found = registry(context).run(command.name, **given)
            if tables is not None:
                save_tables(found, tables, inputs, output)
            present(context, found, file)
            publish(lambda: _report(command, given, found))
        if not (report or plots) and any(part.kind != "table" for part in found):
            say("To see the plots, add --report FILE.html or --plots DIR.")

    context, *shared, _ = inspect.signature(run).parameters.values()
    run.__signature__ = inspect.Signature([context, *map(_for_typer, own), *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {}
    run.__doc__ = command.run.__doc__
    return run


def _parameters(command: Command) -> list[inspect.Parameter]:
    """Resolve these annotations alone: those of the host and result may name what is not loaded."""
    _, *own = inspect.signature(command.run).parameters.values()
    written = SimpleNamespace(__annotations__={p.name: p.annotation for p in own})
    namespace = getattr(inspect.unwrap(command.run), "__globals__", {})
    hints = get_type_hints(written, namespace, include_extras=True)
    return [parameter.replace(annotation=hints[parameter.name]) for parameter in own]


def _each(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _report(command: Command, given: dict[str, Any], found: "list[Diagnostic]") -> "Report":
    from concord_registry.reports import Report

    # A report is passed around, so it names files without their folders.
    facts = {
        name.replace("_", " ").capitalize(): [v.name if isinstance(v, Path) else v for v in values]
        for name, value in given.items()
        if value != "" and (values := _each(value))
    }
    summary = inspect.cleandoc(command.run.__doc__ or "").partition("\n\n")[0]
    # Long tables go last, so that they do not bury the plots.
    found = sorted(found, key=lambda part: part.kind == "table" and len(part.rows) > PREVIEW_ROWS)
    return Report.of(f"concord {command.name}", found, summary, **facts)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    annotation = parameter.annotation
    kind, text = (
        get_args(annotation)[:2] if get_origin(annotation) is Annotated else (annotation, "")
    )
    marker = typer.Option if parameter.kind is parameter.KEYWORD_ONLY else typer.Argument
    repeated = any(get_origin(each) is list for each in (kind, *get_args(kind)))
    marked = marker(help=text, metavar="VALUE" if repeated and marker is typer.Option else None)
    return parameter.replace(annotation=Annotated[kind, marked])
