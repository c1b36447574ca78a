"""Finds the entries that an auditor asks about."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time

import sqlalchemy as sa

from concord_contracts.errors import InputError, NotFoundError, suggest
from concord_registry.audit.chain import ROLES
from concord_registry.audit.cohorts import touched_since, using
from concord_registry.identity import folded
from concord_registry.ledger.entry import Entry, timestamp
from concord_registry.ledger.rules import RULES
from concord_registry.ledger.state import LedgerState
from concord_registry.ledger.versions import Version
from concord_registry.store.entries import read_numbered, stream
from concord_registry.store.indexes import ASSIGNING_KINDS, mentioning
from concord_registry.store.records import batched, entries
from concord_registry.store.store import Transaction

Moment = str | date
# Python would read the offset of 2026-03-14+01:00 as a time of day.
DAY_IN_ZONE = re.compile(r"(\d{4}-?\d\d-?\d\d) ?(Z|[+-][\d:]+)")


@dataclass(frozen=True)
class Filters:
    """An entry must pass every filter that is given."""

    version: str | None = None
    trial: str | None = None
    subject: str | None = None
    person: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    cohort: str | None = None
    kind: str | None = None
    before: int | None = None


def ledger_time(moment: Moment, day: time) -> str:
    """Spell a moment as the ledger does. It is UTC unless it says; a bare date means `day`."""
    try:
        if isinstance(moment, str):
            text = moment.strip()
            if zoned := DAY_IN_ZONE.fullmatch(text):
                text = f"{zoned[1]}T{day.isoformat()}{zoned[2]}"
            moment = (date if len(text) <= 10 else datetime).fromisoformat(text)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, day)
        return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InputError(
            f"'{moment}' is not a time.", "Write it as 2026-03-14 or 2026-03-14T09:30+01:00."
        ) from None


def version_of(entry: Entry) -> str:
    """Give the version that an entry is about; for a refusal, as it was asked for."""
    data = entry.data
    if entry.kind == "register":
        return f"{data['name']}:{data['number']}"
    return str(data.get("version") or data.get("ref") or "")


def versions_named(state: LedgerState, ref: str) -> list[Version]:
    """To an auditor, a bare name means every version of it."""
    if ":" not in ref and (named := [v for v in state.versions.values() if v.name == ref]):
        return named
    return [state.resolve(ref)]


def ids_of(transaction: Transaction, subject: str, trial: str | None) -> set[str]:
    """Give an id, and those of the samples that were assigned under it as a subject."""
    connection, wanted = transaction.connection, folded(subject)
    within = None if trial is None else transaction.state.trial(trial).id
    return {wanted} | {
        folded(entry.data["sample"])
        for entry in read_numbered(connection, mentioning(connection, [subject], within))
        if entry.kind in ASSIGNING_KINDS and folded(entry.data["subject"]) == wanted
    }


def select(
    transaction: Transaction, filters: Filters, backwards: bool = False
) -> Generator[Entry, None, None]:
    """Yield the entries that pass, in order, each checked against its own hashes."""
    connection, state = transaction.connection, transaction.state
    trial = None if filters.trial is None else state.trial(filters.trial).id
    tests = list(_tests(transaction, filters))
    query = sa.select(entries).order_by(entries.c.seq.desc() if backwards else entries.c.seq)
    if trial is not None:
        query = query.where(entries.c.trial == trial)
    if filters.kind is not None:
        _check_kind(connection, filters.kind)
        query = query.where(entries.c.kind == filters.kind)
    if filters.since is not None:
        query = query.where(entries.c.time >= ledger_time(filters.since, time.min))
    if filters.until is not None:
        query = query.where(entries.c.time <= ledger_time(filters.until, time.max))
    if filters.before is not None:
        query = query.where(entries.c.seq < max(0, min(filters.before, 2**62)))
    queries = [query]
    if filters.subject is not None:
        ids = ids_of(transaction, filters.subject, filters.trial)
        numbers = mentioning(connection, ids)
        # Cohorts are for the auditor. An operator looks up what was scored and assigned.
        if trial is None and "auditor" in state.people[transaction.actor.key].roles:
            numbers |= using(transaction, ids)
        batches = batched(sorted(numbers, reverse=backwards))
        queries = [query.where(entries.c.seq.in_(batch)) for batch in batches]
    for query in queries:
        for entry in stream(connection, query):
            entry.check()
            if all(test(entry) for test in tests):
                yield entry


def _tests(transaction: Transaction, filters: Filters) -> Iterator[Callable[[Entry], bool]]:
    state = transaction.state
    if filters.version is not None:
        versions = versions_named(state, filters.version)
        refs = {v.ref for v in versions} | {versions[0].name}
        yield lambda entry: version_of(entry) in refs
    if filters.person is not None:
        name, names = filters.person.casefold(), {p.name for p in state.people.values()}
        if name not in map(str.casefold, names):
            raise NotFoundError(f"Nobody was admitted as '{filters.person}'.", suggest(name, names))
        keys = {key for key, person in state.people.items() if person.name.casefold() == name}
        yield lambda entry: entry.content["key"] in keys
    if filters.cohort is not None:
        yield _touched_by(transaction, filters.cohort.strip().lower())


def _check_kind(connection: sa.Connection, kind: str) -> None:
    known = {*RULES, *ROLES, "validate", "analysis", "export", "bundle", "refusal"}
    if kind not in known and not connection.scalar(
        sa.exists().where(entries.c.kind == kind).select()
    ):
        raise InputError(f"'{kind}' is no kind of entry.", suggest(kind, known))


def _touched_by(transaction: Transaction, cohort: str) -> Callable[[Entry], bool]:
    since = touched_since(transaction, cohort)
    return lambda entry: (ref := version_of(entry)) in since and entry.seq >= since[ref]
