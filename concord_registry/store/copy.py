"""Copies a store while it is in use, from and to any configuration."""

import shutil
import sqlite3
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from concord_contracts.errors import StateError
from concord_registry.ledger.entry import Entry
from concord_registry.mlflow_mirror.database import ARTIFACTS
from concord_registry.mlflow_mirror.mirror import Catalogue
from concord_registry.store import records, sqlite
from concord_registry.store.entries import read_head
from concord_registry.store.records import Records
from concord_registry.store.store import Store

# An object may be tens of megabytes, and most are small.
ROWS_AT_ONCE, BYTES_AT_ONCE = 5000, 1 << 26


def embedded_store(folder: Path) -> Store:
    """Open the store that lies in a folder, whatever servers are configured."""
    store = Store(folder)
    store.records, store.catalogue = Records(store.folder, ""), Catalogue(store.folder, "")
    return store


def copy_store(source: Store, target: Store) -> Entry | None:
    """Copy the ledger up to its present head, which is returned, and the catalogue to match.

    The records go last and all at once, so a copy cut short is no store, and can be redone.
    """
    _require_absent(not target.records.exists(), target)
    with ExitStack() as held:
        # Only registrations wait, and only until the view of the records is fixed.
        with source.records.exclusive():
            with sqlite.store_errors(target.folder):
                _copy_catalogue(source.catalogue, target.catalogue)
            view = held.enter_context(source.records.reading())
            head = read_head(view)
        driver = view.connection.driver_connection
        if isinstance(driver, sqlite3.Connection) and isinstance(
            target.records.database, sqlite.Sqlite
        ):
            _require_absent(target.records.database.adopt(driver), target)
        else:
            _require_absent(target.records.create(partial(copy_rows, view)), target)
    return head


def _require_absent(absent: bool, target: Store) -> None:
    if not absent:
        raise StateError(
            f"There is a store at {target.records.place} already, and none is ever overwritten.",
            "Give a new folder or an empty database.",
        )


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    for table in (records.entries, records.objects, records.mentions, records.assignments):
        blobs = [sa.func.length(c) for c in table.c if isinstance(c.type, sa.LargeBinary)]
        largest = max([source.scalar(sa.select(sa.func.max(size))) or 1 for size in blobs] or [1])
        step = min(max(BYTES_AT_ONCE // largest, 1), ROWS_AT_ONCE)
        query = sa.select(table).order_by(table.c.seq).execution_options(yield_per=step)
        names = table.c.keys()
        for rows in source.execute(query).partitions():
            records.insert_rows(target, table, [dict(zip(names, row, strict=True)) for row in rows])
    # Without statistics the first queries would scan whole tables.
    if target.dialect.name == "postgresql":
        target.exec_driver_sql(f"ANALYZE {', '.join(records.metadata.tables)}")


def _copy_catalogue(source: Catalogue, target: Catalogue) -> None:
    if not source.exists():
        return
    if source.server or target.exists():
        _copy_versions(source, target)
        return
    # Whole files keep people's own notes and runs too, and need no MLflow that can read them.
    target.file.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.file.path.parent, prefix=".new-") as scratch:
        # What the database lists is on the disk by then; it appears last.
        source.file.copy(draft := Path(scratch, "draft"))
        if (artifacts := source.file.path.with_name(ARTIFACTS)).is_dir():
            copy_files(artifacts, target.file.path.with_name(ARTIFACTS))
        draft.rename(target.file.path)


def copy_files(source: Path, target: Path) -> None:
    """Copy contents alone, so that a read-only backup restores to a store that can be written."""
    for file in filter(Path.is_file, source.rglob("*")):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _copy_versions(source: Catalogue, target: Catalogue) -> None:
    """Make each version again under its own number. Those that the target has are left."""
    ours, theirs = source.versions(), target.versions()
    for (name, number), tags in theirs.items():
        if ours.get((name, number)) != tags:
            raise _in_the_way(target, name, number)
    for name, number in sorted(ours.keys() - theirs.keys()):
        with tempfile.TemporaryDirectory() as scratch:
            holding = source.fetch(name, number, Path(scratch))
            while (given := target.add(name, holding, Path(scratch))) != number:
                target.discard(name, given)
                if given > number:
                    raise _in_the_way(target, name, number)


def _in_the_way(target: Catalogue, name: str, number: int) -> StateError:
    return StateError(
        f"MLflow at {target.place} has a {name}:{number} that is not the copy's.",
        "Use an MLflow server or a folder that is empty.",
    )
