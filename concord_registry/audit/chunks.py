"""Groups entries, so that a pass over the ledger takes few queries and little memory."""

from collections.abc import Iterable, Iterator

from concord_registry.ledger.entry import Entry
from concord_registry.store.indexes import RESULT_KINDS

STRETCH_ENTRIES, STRETCH_RESULTS = 500, 50_000
# An object may be tens of megabytes, but one patient's are small.
OBJECTS_AT_ONCE, SAMPLES_AT_ONCE = 8, 1000


def stretches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    stretch, results = [], 0
    for entry in entries:
        stretch.append(entry)
        if entry.kind in RESULT_KINDS:
            results += entry.data["samples"]
        if len(stretch) == STRETCH_ENTRIES or results >= STRETCH_RESULTS:
            yield stretch
            stretch, results = [], 0
    if stretch:
        yield stretch


def objects_at_once(stretch: Iterable[Entry]) -> int:
    """Give how many of these entries' objects may be fetched together."""
    samples = [
        entry.data["samples"] if entry.kind in RESULT_KINDS else SAMPLES_AT_ONCE
        for entry in stretch
        if entry.content["objects"]
    ]
    return max(SAMPLES_AT_ONCE // int(max([1, *samples])), OBJECTS_AT_ONCE)
