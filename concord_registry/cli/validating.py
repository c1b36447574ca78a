"""Validation against outcomes."""

import typer

app = typer.Typer()
