"""Backing up and upgrading a store."""

import typer

app = typer.Typer()
