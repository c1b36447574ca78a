"""Errors by cause. Each says what went wrong and what to do about it."""

import difflib
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WORD = re.compile(r"[^\W\d_][\w.-]*")
_known: ContextVar[Container[str] | None] = ContextVar("known", default=None)


class ConcordError(Exception):
    """Anything that Concord raises on purpose."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class RefusedError(ConcordError):
    """The request was not carried out. The command line exits with 2."""


class InputError(RefusedError):
    """A file, frame, study or argument cannot be used as it is."""


class TooLargeError(InputError):
    """A request is past a stated limit."""


class FitError(RefusedError):
    """The data do not support a model."""


class NotFoundError(RefusedError):
    """No such store, signature, version or method."""


class StateError(RefusedError):
    """What was asked is not allowed in the present state, such as scoring with a draft."""


class NotAllowedError(RefusedError):
    """The caller lacks the role."""


class PluginError(RefusedError):
    """A plugin is missing, broken or outside its contract."""


class StoreError(RefusedError):
    """The store cannot be reached or written."""


class IntegrityError(ConcordError):
    """Stored data or installed code no longer match the record. The command line exits with 3."""


@contextmanager
def withholding(known: Container[str]) -> Iterator[None]:
    """Keep a patient's values out of the block's messages. The `known` ids may still be named."""
    token = _known.set(known)
    try:
        yield
    finally:
        _known.reset(token)


def quoted(item: object) -> str:
    """Give text from a user's data for a message. All such text goes through this, or `some`.

    A misread file can put a value anywhere, so under `withholding` only an id keeps its digits: a
    known one, or one word that starts with a letter.
    """
    text, known = str(item), _known.get()
    if known is None or text in known or _WORD.fullmatch(text):
        return text
    return re.sub(r"\d", "#", text)


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few offenders and count the rest."""
    names = list(items)
    shown = ", ".join(n if len(n) <= 60 else f"{n[:57]}..." for n in map(quoted, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """Give the remedy for an unknown name: the nearest known one, else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.casefold(), choices, n=1):
        return f"Did you mean '{choices[nearest[0]]}'?"
    return f"Choose from: {some(choices.values(), 12)}." if choices else "There are none."
