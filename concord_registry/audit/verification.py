"""Holds a whole store against its ledger."""

from __future__ import annotations

from dataclasses import dataclass, field

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError, StoreError, some
from concord_registry.canonical import digest_of
from concord_registry.store.ledger import GENESIS, read_entries
from concord_registry.store.records import objects
from concord_registry.store.rules import RULES, replay
from concord_registry.store.standing import Standing
from concord_registry.store.store import Store
from concord_registry.store.versions import Version


@dataclass
class Verification:
    """What was checked. `notes` are harmless leftovers, such as those of an interrupted command."""

    entries: int = 0
    objects: int = 0
    versions: int = 0
    head: str = GENESIS
    notes: list[str] = field(default_factory=list)


def verify(store: Store) -> Verification:
    """Raise `IntegrityError`, naming the faults, unless everything holds."""
    store.require_exists()
    found = Verification()
    with store.records.reading() as connection:
        standing, owners = _check_chain(connection, found)
        faults = _check_objects(connection, owners, found)
    faults += _check_catalogue(store, standing, found)
    if faults:
        more = f" There are {len(faults) - 10} more faults." if len(faults) > 10 else ""
        raise IntegrityError(" ".join(faults[:10]) + more, "Restore the store from a backup.")
    return found


def _check_chain(connection: sa.Connection, found: Verification) -> tuple[Standing, dict[str, int]]:
    standing, owners = Standing(), dict[str, int]()
    for entry in read_entries(connection):
        if entry.seq != found.entries + 1:
            raise entry.fault(f"stands where entry {found.entries + 1} should")
        if entry.kind in RULES:
            standing = replay(standing, entry)
        else:
            entry.check()
            standing.check_follows(entry)
        if entry.previous != found.head:
            raise entry.fault("does not follow the entry before it")
        for digest in entry.content["objects"]:
            owners.setdefault(digest, entry.seq)
        found.entries, found.head = entry.seq, entry.hash
    return standing, owners


def _check_objects(
    connection: sa.Connection, owners: dict[str, int], found: Verification
) -> list[str]:
    faults = []
    for digest, content in connection.execute(sa.select(objects.c.digest, objects.c.content)):
        found.objects += 1
        if (seq := owners.pop(digest, None)) is None:
            faults.append(f"The object {digest[:12]} belongs to no ledger entry.")
        elif not isinstance(content, bytes) or digest_of(content) != digest:
            faults.append(f"The object {digest[:12]} of ledger entry {seq} was altered.")
    return faults + [
        f"The object {d[:12]} of ledger entry {seq} is missing." for d, seq in owners.items()
    ]


def _check_catalogue(store: Store, standing: Standing, found: Verification) -> list[str]:
    found.versions = len(standing.versions)
    if not store.catalogue.exists():
        return ["MLflow's database is missing."] if standing.versions else []
    listed, faults = store.catalogue.versions(), []
    for version in standing.versions.values():
        tags = listed.pop((version.name, version.number), None)
        if tags is None:
            faults.append(f"{version.ref} is missing from MLflow.")
        elif changed := _changes(store, version) + _state_changes(version, tags, found):
            faults.append(f"MLflow's copy of {version.ref} was altered: {some(changed)}.")
    found.notes += [
        f"MLflow lists {name}:{number}, which the ledger does not know, so it cannot score. If its "
        "registration was interrupted, run that command again."
        for name, number in listed
    ]
    return faults


def _changes(store: Store, version: Version) -> list[str]:
    try:
        now = store.catalogue.snapshot(version.name, version.number)
    except StoreError:
        return ["its run or files cannot be read"]
    recorded = version.registration.data["catalogue"]
    return [key for key, value in recorded.items() if now.get(key) != value]


def _state_changes(version: Version, tags: dict[str, str], found: Verification) -> list[str]:
    """MLflow may lag behind the ledger, but only as far as its own entry tag admits."""
    from concord_registry.store.catalogue import ENTRY, STATE

    if tags.get(STATE) == version.state:
        return []
    state, states = "draft", {"": "draft"}
    for entry in version.history:
        state = states[str(entry.seq)] = {
            "lock": "locked",
            "import": "locked",
            "retire": "retired",
        }.get(entry.kind, state)
    if tags.get(STATE) == states.get(tags.get(ENTRY, ""), "unknown"):
        found.notes.append(
            f"MLflow still shows {version.ref} as {tags[STATE]}; it is {version.state}."
        )
        return []
    return [f"tag {STATE}"]
