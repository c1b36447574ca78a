"""Holds the objects and the look-up tables against the ledger, a stretch of entries at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError
from concord_registry.audit.chunks import objects_at_once
from concord_registry.audit.faults import Fault
from concord_registry.canonical import digest_of
from concord_registry.ledger.entry import MALFORMED, Entry
from concord_registry.store.indexes import RESULT_KINDS, enrolled, mentioned
from concord_registry.store.records import (
    Seq,
    assignments,
    get_objects,
    mentions,
    objects,
    stored_objects,
)

# SQLite would store a fraction, so there must be no gap between one stretch and the next.
_AFTER, _LAST = sa.bindparam("after", type_=Seq), sa.bindparam("last", type_=Seq)
_WITHIN = {
    table: sa.select(table).where(table.c.seq > _AFTER, table.c.seq <= _LAST)
    for table in (objects, mentions, assignments)
}


class Tables:
    """Give `check` every entry that comes `after`, in order."""

    def __init__(self, connection: sa.Connection, after: int) -> None:
        self._connection, self._through = connection, after
        self.objects = 0

    def check(self, entries: Sequence[Entry]) -> list[Fault]:
        results = {e.content["objects"][0]: b"" for e in entries if e.kind in RESULT_KINDS}
        last = entries[-1].seq
        faults = list(self._check_objects(entries, results))
        named, fetch = set(), results.__getitem__
        for entry in entries:
            try:
                for name in mentioned(entry, fetch):
                    named.add((entry.seq, name))
            except MALFORMED:
                faults.append(Fault(entry.seq, f"The ids of ledger entry {entry.seq} are lost."))
        first = {(e.seq, e.trial, subject) for e in entries if (subject := enrolled(e))}
        faults += self._compare(mentions, named, last) + self._compare(assignments, first, last)
        self._through = last
        return faults

    def _check_objects(self, entries: Sequence[Entry], keep: dict[str, bytes]) -> Iterator[Fault]:
        """Check the objects that these entries name, and put the contents of some in `keep`."""
        owners = {digest: e.seq for e in reversed(entries) for digest in e.content["objects"]}
        for rows in self._rows(objects, entries[-1].seq, objects_at_once(entries)).partitions():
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
        found = set(map(tuple, self._rows(table, last).all()))
        return [
            Fault(seq, f"The table of {table.name} disagrees with ledger entry {seq}.")
            for seq in {row[0] for row in found ^ expected}
        ]

    def _rows(self, table: sa.Table, last: int, step: int = 0) -> sa.Result[*tuple[Any, ...]]:
        span = {"after": self._through, "last": last}
        return self._connection.execute(_WITHIN[table], span, execution_options={"yield_per": step})


def stray_rows(connection: sa.Connection, last: int) -> list[Fault]:
    """Find rows that belong to entries which the ledger does not have."""
    return [
        Fault(
            last + 1,
            f"The table of {table.name} has a row of ledger entry {seq}, which is missing.",
        )
        for table in _WITHIN
        for outside in (table.c.seq < 1, table.c.seq > last)
        for seq in connection.scalars(
            sa.select(table.c.seq).where(outside).order_by("seq").limit(1)
        )
    ]
