"""Backups, restores and upgrades."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from concord_contracts.errors import InputError
from concord_registry.ledger.entry import GENESIS
from concord_registry.store.database import OutdatedError
from concord_registry.store.sqlite import flush, store_errors
from concord_registry.store.store import Store


@dataclass(frozen=True)
class Copy:
    """Where a store was copied to, how many entries it had, and the hash of the last."""

    place: str
    entries: int
    head: str


@dataclass(frozen=True)
class Upgrade:
    """The records' schema before and after, and MLflow's old database if it was migrated."""

    before: str
    after: str
    mlflow_kept: str | None


def copy(source: Store, target: Store) -> Copy:
    # Scoring must not import MLflow.
    from concord_registry.store.copy import copy_store

    head = copy_store(source, target)
    return Copy(target.records.place, *((head.seq, head.hash) if head else (0, GENESIS)))


def back_up(store: Store, folder: Path) -> Copy:
    """Write an embedded store into a new folder, which appears once it is whole and on the disk."""
    from concord_registry.store.copy import embedded_store

    with store.reading() as transaction:
        transaction.require("back up the store", "auditor")
    # Without its catalogue a backup could not be restored. An older one is copied unread.
    with suppress(OutdatedError):
        store.catalogue.require_own(transaction.state.versions.values())
    folder = folder.expanduser().resolve()
    if folder.is_relative_to(store.folder):
        raise InputError(f"{folder} lies inside the store.", "Keep a backup somewhere else.")
    with store_errors(folder):
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} is not empty.", "Give each backup a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".backup-") as scratch:
            draft = Path(scratch, "store")
            # It holds patients' values, and may lie where the store's own folder guards nothing.
            draft.mkdir(0o700)
            made = copy(store, embedded_store(draft))
            for path in (*draft.rglob("*"), draft):
                flush(path)
            draft.replace(folder)
        flush(folder.parent)
    return Copy(str(folder), made.entries, made.head)


def upgrade(store: Store) -> Upgrade:
    store.require_exists()
    with store.records.exclusive():
        before, after = store.records.upgrade()
        kept = store.catalogue.upgrade()
    return Upgrade(before, after, str(kept) if kept else None)


@contextmanager
def upgraded_copy(folder: Path) -> Iterator[Store]:
    """Migrate a passing copy of an older release's backup, which may be all that is left."""
    from concord_registry.store.copy import copy_files, embedded_store

    with tempfile.TemporaryDirectory() as scratch:
        with store_errors(Path(scratch)):
            copy_files(folder, Path(scratch))
        staged = embedded_store(Path(scratch))
        with closing(staged.records):
            upgrade(staged)
            yield staged
