"""How long work reports progress, and how anything tells the user something in passing."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from concord_contracts.errors import Message

T = TypeVar("T")
Tracker = Callable[[Iterable[Any], int, str], Iterable[Any]]

log = logging.getLogger("concord")
_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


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
def quietly() -> Iterator[None]:
    """Log nothing from this thread, for work that would repeat messages, as folds do."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def _prepare(record: logging.LogRecord) -> bool:
    """Make each line a `Message`, so that it shows none of the marks that `quoted` adds."""
    if not isinstance(record.msg, Message):
        record.msg, record.args = Message(record.getMessage()), ()
    return not _quiet.get()


log.addFilter(_prepare)
