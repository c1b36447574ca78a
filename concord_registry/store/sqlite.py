"""The embedded database: one file in the store's folder, in write-ahead-log mode.

SQLite before 3.51.3 can lose a commit that overlaps another connection's checkpoint (the WAL-reset
bug, at sqlite.org/wal.html). A checkpoint runs only within COMMIT, after SQLite has released its
own write lock, or when the last connection closes. So writers also hold a file lock until COMMIT
has returned, and no checkpoint overlaps a commit.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from concord_contracts.errors import IntegrityError, StoreError
from concord_registry.ledger.entry import RESTORE
from concord_registry.store.database import WAIT_SECONDS

FILE = "records.db"
# The file holds patients' values, so other users may not read it.
PRIVATE = 0o660
# A backup has this `user_version` in its header, so the mark goes wherever the file is copied.
BACKUP = 1
# The prefix of the folder in which a database is built.
DRAFT = ".new-"


class Sqlite:
    """The `Database` in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.place = folder, str(folder)
        self._engine = _engine(folder / FILE)
        self._archive = _archive_engine(folder / FILE)
        # Each thread takes it separately.
        self._writer = FileLock(folder / ".write.lock", mode=PRIVATE)

    def exists(self) -> bool:
        with store_errors(self._folder):
            return (self._folder / FILE).is_file()

    @contextmanager
    def creating(self) -> Iterator[sa.Connection | None]:
        with self._draft() as draft:
            if draft is None:
                yield None
                return
            with _engine(draft, sa.NullPool).begin() as connection:
                connection.exec_driver_sql("BEGIN")
                yield connection

    def adopt(self, source: sqlite3.Connection) -> bool:
        """Create this database as a copy of what `source` sees. Give False if it exists."""
        with self._draft() as draft:
            if draft is not None:
                copy_pages(source, draft)
            return draft is not None

    @contextmanager
    def transaction(self, writing: bool) -> Iterator[sa.Connection]:
        engine = self._archive if not writing and self._archived() else self._engine
        with store_errors(self._folder), engine.connect() as connection:
            lock = self._write_lock(connection) if writing else nullcontext()
            with lock, connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield connection

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        lock = nullcontext() if self._archived() else FileLock(self._folder / ".lock")
        with store_errors(self._folder), lock:
            yield

    def purge(self) -> None:
        with (
            store_errors(self._folder),
            self._engine.connect() as connection,
            self._write_lock(connection),
        ):
            # `secure_delete` would miss the copies that earlier page splits left behind.
            connection.exec_driver_sql("VACUUM")
            busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if busy:
            raise StoreError(
                f"Another process has been reading {self._folder} for {WAIT_SECONDS} seconds, so "
                "its files may still hold erased data.",
                "Run the same command again when it has finished.",
            )

    def close(self) -> None:
        self._engine.dispose()

    def make_read_only(self) -> None:
        """Mark the database as a backup. Nothing may have it open."""
        with connect(self._folder / FILE) as database:
            # Without a write-ahead log, reading it makes no side files.
            database.execute("PRAGMA journal_mode = DELETE")
            database.execute(f"PRAGMA user_version = {BACKUP}")
        (self._folder / FILE).chmod(0o440)

    def _write_lock(self, connection: sa.Connection) -> AbstractContextManager[object]:
        """Wait for this writer's turn. Refuse to write to a backup."""
        driver: Any = connection.connection.driver_connection
        if driver.execute("PRAGMA user_version").fetchall() == [(BACKUP,)]:
            raise StoreError(
                f"{self._folder} is a backup, which is read-only.",
                f"Make a store of it with `concord --store NEW store restore {self._folder}`.",
            )
        try:
            return self._writer.acquire(WAIT_SECONDS, poll_interval=0.002)
        except Timeout:
            raise StoreError(
                f"Another process has been writing to {self._folder} for {WAIT_SECONDS} seconds.",
                "Try again when it has finished.",
            ) from None

    @contextmanager
    def _draft(self) -> Iterator[Path | None]:
        with store_errors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        with self.exclusive():
            if self.exists():
                yield None
                return
            with drafting(self._folder / FILE, PRIVATE) as draft:
                yield draft
                with connect(draft) as database:
                    # A copy of a backup is not a backup.
                    database.execute("PRAGMA user_version = 0")
                    database.execute("PRAGMA journal_mode = WAL")

    def _archived(self) -> bool:
        """Whether the store is read-only and at rest, where SQLite cannot make its side files."""
        return not os.access(self._folder, os.W_OK) and not (self._folder / f"{FILE}-wal").exists()


def _engine(file: Path, pool: type[sa.Pool] = sa.QueuePool) -> sa.Engine:
    # The driver's own transaction handling is off, so that we can choose how to begin.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
        poolclass=pool,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def durable(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _archive_engine(file: Path) -> sa.Engine:
    # An immutable connection never notices later writes, so none is kept in a pool.
    return sa.create_engine(
        sa.URL.create("sqlite", database=file.as_uri(), query={"uri": "true", "immutable": "1"}),
        connect_args={"isolation_level": None},
        poolclass=sa.NullPool,
        hide_parameters=True,
    )


@contextmanager
def drafting(file: Path, mode: int = 0o666) -> Iterator[Path]:
    """Give a database to build under another name, so that a crash leaves none half made.

    The caller must hold a lock. What a killed process left of an earlier draft is removed.
    """
    scratch = file.with_name(DRAFT + file.name)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(0o700)
    try:
        draft = scratch / file.name
        draft.touch(mode)
        yield draft
        flush(draft)
        draft.rename(file)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    flush(file.parent)


def flush(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def connect(file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(file, timeout=WAIT_SECONDS))


def copy_pages(source: sqlite3.Connection, file: Path) -> None:
    """Write what the connection sees over a database, in one transaction."""
    with connect(file) as target:
        source.backup(target)


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    """Turn failures of the disk or of SQLite into Concord's errors."""
    try:
        yield
    except (sa.exc.OperationalError, sqlite3.OperationalError, OSError) as error:
        raise StoreError(
            f"Cannot use the store at {folder}: {getattr(error, 'orig', error)}.",
            "Check that it is writable and that the disk has room, then try again.",
        ) from error
    except (sa.exc.DatabaseError, sqlite3.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        raise IntegrityError(f"The store at {folder} is damaged: {cause}.", RESTORE) from error
