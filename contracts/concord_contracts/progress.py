"""How long work reports progress, and how anything tells the user something in passing."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Tracker = Callable[[Iterable[Any], int, str], Iterable[Any]]

log = logging.getLogger("concord")
_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def track(items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Yield the items, under a progress bar where the interface has one."""
    tracker = _tracker.get()
    return items if tracker is None else tracker(items, total, label)


@contextmanager
def tracking(tracker: Tracker | None) -> Iterator[None]:
    """Send progress to `tracker`, or with None hide it."""
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Collect this thread's messages, and log none: folds repeat them, and they name samples."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (notes := _notes.get()) is not None:
        notes.append(record.getMessage())
    return notes is None


log.addFilter(_divert)
