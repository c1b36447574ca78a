"""Tokens and the service."""

import typer

app = typer.Typer()
