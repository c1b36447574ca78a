"""Keeps stdout for results. Whatever a plugin or a library prints goes to stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TextIO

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
    # Results are UTF-8 in any locale, as in a file: a sample's id may hold any letter.
    own = os.fdopen(os.dup(1), "w", encoding="utf-8", errors=sys.stdout.errors)
    # The terminal's width is asked of the second.
    sys.stdout = sys.__stdout__ = own  # type: ignore[misc]
    os.dup2(2, 1)
