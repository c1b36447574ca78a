"""Cross-validation and screens."""

import typer

app = typer.Typer()
