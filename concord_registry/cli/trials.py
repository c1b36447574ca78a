"""Trials."""

import typer

app = typer.Typer()
