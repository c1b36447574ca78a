"""Reports and comparisons of versions."""

import typer

app = typer.Typer()
