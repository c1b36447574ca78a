"""Holds the objects and the look-up tables against the ledger, a stretch of entries at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError
from concord_registry.canonical import digest_of
from concord_registry.store.ledger import MALFORMED, Entry
from concord_registry.store.lookups import RESULT_KINDS, enrolled, mentioned
from concord_registry.store.records import (
    assignments,
    get_objects,
    mentions,
    objects,
    stored_objects,
)

# An object may be tens of megabytes, but one patient's are small.
OBJECTS_AT_ONCE, SAMPLES_AT_ONCE = 8, 1000


class Fault(NamedTuple):
    seq: float
    text: str


class Tables:
    """Give `check` every entry in order, then call `finish`."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._through = 0
        self.objects = 0

    def check(self, entries: Sequence[Entry]) -> list[Fault]:
        results = {e.content["objects"][0]: b"" for e in entries if e.kind in RESULT_KINDS}
        last = entries[-1].seq
        faults = list(self._check_objects(entries, results))
        named = set()
        for entry in entries:
            try:
                named.update([(entry.seq, name) for name in mentioned(entry, results.__getitem__)])
            except MALFORMED:
                faults.append(Fault(entry.seq, f"The ids of ledger entry {entry.seq} are lost."))
        first = {(e.seq, e.trial, subject) for e in entries if (subject := enrolled(e))}
        faults += self._compare(mentions, named, last) + self._compare(assignments, first, last)
        self._through = last
        return faults

    def finish(self) -> list[Fault]:
        """Find rows that belong to entries which the ledger does not have."""
        faults = []
        for table in (objects, mentions, assignments):
            seq = table.c.seq
            for outside in (seq < 1, seq > self._through):
                query = sa.select(seq).where(outside).order_by(seq).limit(1)
                faults += [
                    Fault(
                        self._through + 1,
                        f"The table of {table.name} has a row of ledger entry {number}, which is "
                        "missing.",
                    )
                    for number in self._connection.scalars(query)
                ]
        return faults

    def _check_objects(self, entries: Sequence[Entry], keep: dict[str, bytes]) -> Iterator[Fault]:
        """Check the objects that these entries name, and put the contents of some in `keep`."""
        owners = {digest: e.seq for e in reversed(entries) for digest in e.content["objects"]}
        step = max(SAMPLES_AT_ONCE // max(map(_samples, entries)), OBJECTS_AT_ONCE)
        query = self._stretch(objects, entries[-1].seq).execution_options(yield_per=step)
        for rows in self._connection.execute(query).partitions():
            self.objects += len(rows)
            for digest, seq, content in rows:
                if owners.get(digest) != seq:
                    yield Fault(seq, f"Ledger entry {seq} never stored the object {digest!s:.12}.")
                    continue
                del owners[digest]
                if not isinstance(content, bytes) or digest_of(content) != digest:
                    yield Fault(seq, f"The object {digest[:12]} of ledger entry {seq} was altered.")
                elif digest in keep:
                    keep[digest] = content
        # The rest must have been stored, and so checked, before this stretch.
        stored = stored_objects(self._connection, owners)
        earlier = {d for d, seq in stored.items() if isinstance(seq, int) and seq <= self._through}
        for digest in owners.keys() - earlier:
            seq = owners[digest]
            yield Fault(seq, f"The object {digest[:12]} of ledger entry {seq} is missing or moved.")
        # One that was altered has been reported already.
        with suppress(IntegrityError):
            keep.update(get_objects(self._connection, earlier & keep.keys(), "A result"))

    def _compare(self, table: sa.Table, expected: Set[tuple[Any, ...]], last: int) -> list[Fault]:
        found = set(map(tuple, self._connection.execute(self._stretch(table, last)).all()))
        return [
            Fault(seq, f"The table of {table.name} disagrees with ledger entry {seq}.")
            for seq in {row[0] for row in found ^ expected}
        ]

    def _stretch(self, table: sa.Table, last: int) -> sa.Select[*tuple[Any, ...]]:
        return sa.select(table).where(table.c.seq > self._through, table.c.seq <= last)


def _samples(entry: Entry) -> int:
    """Bound the size of an entry's objects, in samples."""
    if entry.kind in RESULT_KINDS:
        return int(entry.data["samples"]) or 1
    return SAMPLES_AT_ONCE if entry.content["objects"] else 1
