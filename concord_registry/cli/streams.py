"""The standard streams: results go to stdout, and everything else to stderr.

Messages, warnings and progress bars are written to stderr. So is whatever a plugin or a library
prints, which would otherwise corrupt a table that is piped to another program.
"""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from shutil import get_terminal_size
from textwrap import TextWrapper
from typing import Any, TextIO

from concord_contracts.errors import InputError
from concord_contracts.progress import log, tracking

_results: ContextVar[TextIO] = ContextVar("results")


def result_stream() -> TextIO:
    """Return the real stdout, even inside `print_to_stderr`."""
    return _results.get(sys.stdout)


@contextmanager
def print_to_stderr() -> Iterator[None]:
    """Send `print` to stderr while code that is not ours may run."""
    token = _results.set(result_stream())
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
    # `shutil.get_terminal_size` reads `sys.__stdout__`, so that must move too.
    sys.stdout = sys.__stdout__ = own  # type: ignore[misc]
    os.dup2(2, 1)


def printable(text: object) -> str:
    """Replace control characters, so that a user's text cannot act on the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", str(text))


def say(message: str) -> None:
    """Write a message to stderr."""
    text = printable(message)
    if sys.stderr.isatty():
        # The terminal would break lines in the middle of words.
        wrapper = TextWrapper(
            get_terminal_size().columns, break_long_words=False, break_on_hyphens=False
        )
        text = "\n".join(map(wrapper.fill, text.split("\n")))
    print(text, file=sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _progress_bar(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    return track(items, label, total, console=Console(stderr=True), transient=True)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show Concord's log on stderr, with progress bars if that is a terminal."""
    handler, level, propagate = _StderrHandler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with tracking(_progress_bar if sys.stderr.isatty() else None):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
