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
