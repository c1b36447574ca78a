"""Checks the objects and the look-up tables against the ledger, a chunk of entries at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.erasures import erased_by
from concord_registry.ledger.kinds import RESULT_KINDS
from concord_registry.ledger.objects import MalformedObjectError
from concord_registry.store.entries import read_erasures
from concord_registry.store.indexes import enrolled, mentioned
from concord_registry.store.records import (
    Seq,
    assignments,
    get_objects,
    mentions,
    objects,
    stored_objects,
)

FAULTS_SHOWN = 10

CHUNK_ENTRIES, CHUNK_RESULTS = 500, 50_000
# An object may be tens of megabytes, but one patient's are small.
OBJECTS_AT_ONCE, SAMPLES_AT_ONCE = 8, 1000

# SQLite would store a fraction, so there must be no gap between one chunk and the next.
_AFTER, _LAST = sa.bindparam("after", type_=Seq), sa.bindparam("last", type_=Seq)
_WITHIN = {
    table: sa.select(table).where(table.c.seq > _AFTER, table.c.seq <= _LAST)
    for table in (objects, mentions, assignments)
}


class Fault(NamedTuple):
    seq: float
    text: str


def raise_faults(
    faults: Sequence[Fault],
    remedy: str = "Keep this copy as evidence, and restore the store from a backup.",
) -> None:
    if faults:
        first = sorted(faults, key=lambda fault: fault.seq)[:FAULTS_SHOWN]
        more = " There are more faults." if len(faults) > FAULTS_SHOWN else ""
        raise IntegrityError(" ".join(fault.text for fault in first) + more, remedy)


def chunks(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    chunk, results = [], 0
    for entry in entries:
        chunk.append(entry)
        if entry.kind in RESULT_KINDS:
            results += entry.data.samples
        if len(chunk) == CHUNK_ENTRIES or results >= CHUNK_RESULTS:
            yield chunk
            chunk, results = [], 0
    if chunk:
        yield chunk


def objects_at_once(chunk: Iterable[Entry]) -> int:
    """Give how many of these entries' objects may be fetched together."""
    largest = 1
    for entry in chunk:
        if entry.kind in RESULT_KINDS:
            largest = max(largest, entry.data.samples)
        elif entry.data.objects():
            return OBJECTS_AT_ONCE
    return max(SAMPLES_AT_ONCE // largest, OBJECTS_AT_ONCE)


class Tables:
    """Call `check` with each chunk of entries, in order."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._through = connection, 0
        self.objects = 0
        # An erasure comes after what it erases, so all are read first.
        self.erasures = read_erasures(connection)

    def check(self, entries: Sequence[Entry]) -> list[Fault]:
        results = {e.data.results: b"" for e in entries if e.kind in RESULT_KINDS}
        last = entries[-1].seq
        faults = list(self._check_objects(entries, results))
        named, fetch = set(), results.__getitem__
        for entry in entries:
            if entry.erased or entry.seq in self.erasures.lines:
                try:
                    self.erasures.check_private(entry)
                except IntegrityError as error:
                    faults.append(Fault(entry.seq, error.cause))
            try:
                for name in mentioned(entry, fetch):
                    named.add((entry.seq, name))
            except MalformedObjectError:
                faults.append(Fault(entry.seq, f"The ids of ledger entry {entry.seq} are lost."))
        first = {(e.seq, e.trial, subject) for e in entries if (subject := enrolled(e))}
        faults += self._compare(mentions, named, last) + self._compare(assignments, first, last)
        self._through = last
        return faults

    def _check_objects(self, entries: Sequence[Entry], keep: dict[str, bytes]) -> Iterator[Fault]:
        """Check the objects that these entries name, and put the contents of some in `keep`."""
        owners = {digest: e.seq for e in reversed(entries) for digest in e.data.objects()}
        for rows in self._rows(objects, entries[-1].seq, objects_at_once(entries)).partitions():
            self.objects += len(rows)
            for digest, seq, content in rows:
                if owners.get(digest) != seq:
                    yield Fault(seq, f"Ledger entry {seq} never stored the object {digest!s:.12}.")
                    continue
                del owners[digest]
                if not self.erasures.is_sound(content, digest):
                    yield self._altered(digest, seq)
                elif digest in keep:
                    keep[digest] = content
        # The rest must have been stored, and so checked, before this chunk.
        stored = stored_objects(self._connection, owners)
        earlier = {d for d, seq in stored.items() if isinstance(seq, int) and seq <= self._through}
        for digest in owners.keys() - earlier:
            seq = owners[digest]
            yield Fault(seq, f"The object {digest[:12]} of ledger entry {seq} is missing or moved.")
        # One that was altered has been reported already.
        with suppress(IntegrityError):
            keep.update(
                get_objects(self._connection, earlier & keep.keys(), "A result", self.erasures)
            )

    def _altered(self, digest: str, seq: int) -> Fault:
        text = f"The object {digest[:12]} of ledger entry {seq} was altered"
        if erasures := self.erasures.of_objects([digest]):
            text += f": it does not lack exactly what was {erased_by(erasures)}"
        return Fault(seq, f"{text}.")

    def _compare(self, table: sa.Table, expected: Set[tuple[Any, ...]], last: int) -> list[Fault]:
        # The driver's own rows, as making SQLAlchemy's is slow for a million.
        with self._connection.execute(
            _WITHIN[table], {"after": self._through, "last": last}
        ) as result:
            found = set(map(tuple, result.cursor.fetchall()))
        return [
            Fault(seq, f"The table of {table.name} disagrees with ledger entry {seq}.")
            for seq in {row[0] for row in found ^ expected}
        ]

    def _rows(self, table: sa.Table, last: int, step: int = 0) -> sa.Result[*tuple[Any, ...]]:
        bounds = {"after": self._through, "last": last}
        return self._connection.execute(
            _WITHIN[table], bounds, execution_options={"yield_per": step}
        )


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
