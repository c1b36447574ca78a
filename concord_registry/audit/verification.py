"""Holds a whole store against its ledger."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError
from concord_registry.audit import checkpoints
from concord_registry.audit.chain import Chain
from concord_registry.audit.checkpoints import Checkpoint, Checkpoints
from concord_registry.audit.tables import Fault, Tables
from concord_registry.export import replacing
from concord_registry.store.ledger import MALFORMED, Entry, read_entries, read_head
from concord_registry.store.lookups import RESULT_KINDS
from concord_registry.store.statements import write_statement
from concord_registry.store.store import PathLike, Store

STRETCH_ENTRIES, STRETCH_RESULTS = 500, 50_000
FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Verification:
    """What was checked. `notes` are harmless leftovers, such as those of an interrupted command."""

    entries: int
    objects: int
    versions: int
    trials: int
    checkpoints: int
    head: str
    notes: list[str]


def verify(store: Store, files: Sequence[PathLike] = ()) -> Verification:
    """Raise `IntegrityError`, naming the first bad entry first, unless everything holds."""
    store.require_exists()
    pinned = Checkpoints(files)
    # Importing this imports MLflow.
    from concord_registry.audit.catalogue import Listed

    with store.records.reading() as connection:
        head = read_head(connection)
    listed = Listed(store, head.seq if head else 0)
    with store.records.reading() as connection:
        chain, objects = check_records(connection, pinned)
    standing = chain.standing
    _raise(listed.check(standing))
    counts = len(standing.versions), len(standing.trials), len(files)
    return Verification(chain.seq, objects, *counts, chain.hash, listed.notes)


def write_checkpoint(store: Store, output: Path) -> Checkpoint:
    """Verify the records, and sign their head. This writes nothing to the store."""
    store.require_outside(output)
    with replacing(output) as draft:
        with store.reading() as transaction:
            transaction.require("write a checkpoint", "auditor")
            chain, _ = check_records(transaction.connection, Checkpoints(()))
        checkpoint = Checkpoint.of(chain, store.actor.key, "write a checkpoint")
        signer = store.actor.require_signer()
        draft.write_bytes(write_statement(checkpoints.KIND, checkpoint, signer))
    return checkpoint


def check_records(connection: sa.Connection, pinned: Checkpoints) -> tuple[Chain, int]:
    """Check the records database in one pass. Give the chain and the number of objects."""
    chain, tables = Chain(), Tables(connection)
    broken: list[Fault] = []
    faults: list[Fault] = []
    for stretch in stretches(_sound(read_entries(connection), chain, pinned, broken)):
        try:
            faults += tables.check(stretch)
        except MALFORMED:
            raise stretch[0].fault(f"or one up to {stretch[-1].seq} is malformed") from None
        if len(faults) > FAULTS_SHOWN:
            _raise(faults)
    _raise(faults + (broken or tables.finish()))
    return chain, tables.objects


def _sound(
    entries: Iterable[Entry], chain: Chain, pinned: Checkpoints, broken: list[Fault]
) -> Iterator[Entry]:
    """Yield entries until the chain breaks, so that an earlier fault elsewhere is named first."""
    try:
        for entry in entries:
            chain.follow(entry)
            if entry.seq in pinned.due:
                pinned.passing(chain)
            yield entry
        pinned.finish(chain)
    except IntegrityError as error:
        broken.append(Fault(chain.seq + 1, error.cause))


def stretches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group entries so that each group takes few queries and little memory."""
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


def _raise(faults: Sequence[Fault]) -> None:
    if faults:
        first = sorted(faults, key=lambda fault: fault.seq)[:FAULTS_SHOWN]
        more = " There are more faults." if len(faults) > FAULTS_SHOWN else ""
        raise IntegrityError(
            " ".join(fault.text for fault in first) + more,
            "Keep this copy as evidence, and restore the store from a backup.",
        )
