"""Keeps stdout for results. Whatever a plugin or a library prints goes to stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TextIO

from concord_contracts.errors import InputError

_results: ContextVar[TextIO] = ContextVar("results")


def results() -> TextIO:
    """Give the true stdout."""
    return _results.get(sys.stdout)


@contextmanager
def printing_aside() -> Iterator[None]:
    token = _results.set(results())
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def reserve_stdout() -> None:
    """Move stdout off descriptor 1, which worker processes and compiled code write to directly."""
    # Python gives None for a stream that was closed when it started.
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if sys.stdout is None:
        raise InputError(
            "Standard output is closed, so results would be lost. Nothing was done.",
            f"Send it to a file, or to {os.devnull}.",
        )
    # Results are UTF-8 in any locale, as in a file: a sample's id may hold any letter.
    own = os.fdopen(os.dup(1), "w", encoding="utf-8", errors=sys.stdout.errors)
    # The terminal's width is asked of the second.
    sys.stdout = sys.__stdout__ = own  # type: ignore[misc]
    os.dup2(2, 1)
