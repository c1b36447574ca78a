"""People, approval, and carrying versions between stores."""

import typer

app = typer.Typer()
