"""The `demo` command."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli.messages import say

app = typer.Typer()


@app.command()
def demo(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="A new folder. Default: concord-demo.")
    ] = None,
) -> None:
    """Run the whole story on simulated data, offline."""
    from concord_registry.demo import run_demo

    names = (Path("concord-demo" if n == 1 else f"concord-demo-{n}") for n in count(1))
    key = ["--key", str(context.obj.key.resolve())] if context.obj.key else []

    def command_line(arguments: list[str]) -> None:
        context.find_root().command.main([*key, *arguments], "concord", standalone_mode=False)

    run_demo(folder or next(name for name in names if not name.exists()), command_line, say)
