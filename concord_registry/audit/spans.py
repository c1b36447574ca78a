"""Checks the records database. A long ledger is split into spans, one for each core."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError
from concord_registry.audit.chain import Chain
from concord_registry.audit.checkpoints import Checkpoints
from concord_registry.audit.chunks import stretches
from concord_registry.audit.faults import FAULTS_SHOWN, Fault, raise_faults
from concord_registry.audit.tables import Tables, stray_rows
from concord_registry.ledger.entry import MALFORMED, Entry
from concord_registry.ledger.rules import RULES
from concord_registry.store.entries import read_head, stream
from concord_registry.store.records import Records, entries

# A shorter span is checked before another process has started.
SHORTEST_SPAN = 100_000


class Findings(NamedTuple):
    """The `faults` in a span's tables and objects, and the one at which its chain is `broken`."""

    chain: Chain
    objects: int
    faults: list[Fault]
    broken: list[Fault]


def check_records(records: Records, pinned: Checkpoints) -> tuple[Chain, int]:
    """Give the chain and the number of objects, or raise `IntegrityError`."""
    with records.reading() as connection:
        last = head.seq if (head := read_head(connection)) else 0
        strays = stray_rows(connection, last)
    faults, objects = [], 0
    for found in _check_spans(records, last, pinned):
        faults += found.faults
        objects += found.objects
        if found.broken or len(faults) > FAULTS_SHOWN:
            raise_faults(faults + found.broken)
    try:
        pinned.finish(found.chain)
    except IntegrityError as error:
        strays = [Fault(last + 1, error.cause)]
    raise_faults(faults + strays)
    return found.chain, objects


def _check_spans(records: Records, last: int, pinned: Checkpoints) -> list[Findings]:
    """Nothing up to `last` is written again, so each span may have its own view of it."""
    if last < 2 * SHORTEST_SPAN:
        return [_check_span(records, None, last, pinned)]
    import joblib

    from concord_stats.resampling import cores

    count = min(last // SHORTEST_SPAN, cores())
    spans = pairwise([None, *(last * n // count for n in range(1, count + 1))])
    jobs = (joblib.delayed(_check_apart)(records, *span, pinned) for span in spans)
    return list(joblib.Parallel(count, "loky")(jobs))


def _check_apart(records: Records, after: int | None, last: int, pinned: Checkpoints) -> Findings:
    """A worker outlives its task, and must not keep the database open."""
    with closing(records):
        return _check_span(records, after, last, pinned)


def _check_span(records: Records, after: int | None, last: int, pinned: Checkpoints) -> Findings:
    chain, faults = Chain(), []
    broken: list[Fault] = []

    def sound() -> Iterator[Entry]:
        """Yield entries until the chain breaks, so that an earlier fault is named first."""
        query = sa.select(entries).where(entries.c.seq <= last).order_by(entries.c.seq)
        try:
            if after is not None:
                _catch_up(connection, chain, after)
                query = query.where(entries.c.seq > after)
            for entry in stream(connection, query):
                chain.follow(entry)
                if entry.seq in pinned.due:
                    pinned.passing(chain)
                yield entry
            chain.require_through(last)
        except IntegrityError as error:
            broken.append(Fault(chain.seq + 1, error.cause))

    with records.reading() as connection:
        tables = Tables(connection, after or 0)
        for stretch in stretches(sound()):
            try:
                faults += tables.check(stretch)
            except MALFORMED:
                fault = stretch[0].fault(f"or one up to {stretch[-1].seq} is malformed")
                broken[:] = [Fault(stretch[0].seq, fault.cause)]
            if broken or len(faults) > FAULTS_SHOWN:
                break
    return Findings(chain, tables.objects, faults, broken)


def _catch_up(connection: sa.Connection, chain: Chain, through: int) -> None:
    """Follow only the entries that a chain remembers. Earlier spans check the rest."""
    column = entries.c
    remembered = column.kind.in_(list(RULES)) | (column.trial != "") | (column.seq == through)
    query = sa.select(entries).where(column.seq <= through, remembered).order_by(column.seq)
    for entry in stream(connection, query):
        chain.skip_to(entry)
