"""Messages and progress bars, all on stderr."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from shutil import get_terminal_size
from textwrap import TextWrapper
from typing import Any

from concord_contracts.errors import ConcordError
from concord_contracts.progress import log, tracking


def printable(text: object) -> str:
    """Keep a user's text from acting on the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", str(text))


def say(message: str) -> None:
    text = printable(message)
    if sys.stderr.isatty():
        # The terminal would break lines in the middle of words.
        wrapper = TextWrapper(
            get_terminal_size().columns, break_long_words=False, break_on_hyphens=False
        )
        text = "\n".join(map(wrapper.fill, text.split("\n")))
    print(text, file=sys.stderr)


def complain(kind: str, error: ConcordError) -> None:
    say(f"{kind}: {error.cause}\n{error.remedy}")


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _bar(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    return track(items, label, total, console=Console(stderr=True), transient=True)


@contextmanager
def talking() -> Iterator[None]:
    handler, level, propagate = _Say(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with tracking(_bar if sys.stderr.isatty() else None):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
