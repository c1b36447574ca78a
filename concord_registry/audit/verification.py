"""Holds a whole store against its ledger."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from concord_registry.access.signed_files import write_statement
from concord_registry.audit import checkpoints
from concord_registry.audit.checkpoints import Checkpoint, Checkpoints
from concord_registry.audit.faults import raise_faults
from concord_registry.audit.spans import check_records
from concord_registry.outputs import CHECKPOINT, protected_kind, replacing
from concord_registry.store.entries import read_head
from concord_registry.store.store import PathLike, Store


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
    from concord_registry.audit.mlflow_check import Listed

    with store.records.reading() as connection:
        head = read_head(connection)
    listed = Listed(store, head.seq if head else 0)
    chain, objects = check_records(store.records, pinned)
    state = chain.state
    raise_faults(listed.check(state))
    counts = len(state.versions), len(state.trials), len(files)
    return Verification(chain.seq, objects, *counts, chain.hash, listed.notes)


def write_checkpoint(store: Store, output: Path) -> Checkpoint:
    """Verify the records, and sign their head. This writes nothing to the store.

    Raises `IntegrityError` if `output` is an earlier checkpoint that the ledger does not extend.
    """
    store.require_outside(output)
    with replacing(output, checked=CHECKPOINT) as draft:
        with store.reading() as transaction:
            transaction.require("write a checkpoint", "auditor")
        earlier = [output] if protected_kind(output) == CHECKPOINT else []
        chain, _ = check_records(store.records, Checkpoints(earlier))
        checkpoint = Checkpoint.of(chain, store.actor.key, "write a checkpoint")
        signer = store.actor.require_signer()
        draft.write_bytes(write_statement(checkpoints.KIND, checkpoint, signer))
    return checkpoint
