"""The records database: its tables, its transactions, and content-addressed objects."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock

from concord_contracts.errors import IntegrityError, StoreError
from concord_registry.canonical import digest_of

T = TypeVar("T")

FILE = "records.db"
SCHEMA = "0001"
WAIT_SECONDS = 120
KEYS_PER_QUERY = 5000
RESTORE = "Run `concord audit verify`, and restore the store from a backup."

# In SQLite only an INTEGER key is the row's own number.
Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")

metadata = sa.MetaData()
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("seq", Seq, primary_key=True, autoincrement=False),
    sa.Column("previous", sa.Text, nullable=False),
    sa.Column("time", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("trial", sa.Text, nullable=False),
    sa.Column("body_digest", sa.Text, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("entries_by_kind", "kind", "seq"),
    sa.Index("entries_by_trial", "trial", "seq"),
)
objects = sa.Table(
    "objects",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("seq", Seq, nullable=False, comment="The first entry that stored it"),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Index("objects_by_entry", "seq"),
)
# The next two tables only speed up look-ups. See lookups.py.
mentions = sa.Table(
    "mentions",
    metadata,
    sa.Column("seq", Seq, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Index("mentions_by_id", "id"),
    sqlite_with_rowid=False,
)
assignments = sa.Table(
    "assignments",
    metadata,
    sa.Column("seq", Seq, primary_key=True, autoincrement=False),
    sa.Column("trial", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.UniqueConstraint("trial", "subject", name="one_assignment_each"),
)
schema = sa.Table(
    "alembic_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True)
)


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._engine = _engine(folder / FILE)
        self._archive = _archive_engine(folder / FILE)
        self._checked = False

    def exists(self) -> bool:
        with store_errors(self._folder):
            return (self._folder / FILE).is_file()

    def create(self) -> None:
        """Make the database whole under another name, so that a crash leaves none half made."""
        with store_errors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            with self.exclusive():
                if self.exists():
                    return
                draft = self._folder / f"{FILE}.{os.urandom(4).hex()}.new"
                # It will hold patients' values.
                draft.touch(mode=0o660)
                engine = _engine(draft)
                with engine.begin() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    metadata.create_all(connection)
                    connection.execute(schema.insert().values(version_num=SCHEMA))
                engine.dispose()
                draft.rename(self._folder / FILE)

    def exclusive(self) -> AbstractContextManager[object]:
        """Keep other processes out of work that spans this database and MLflow."""
        return FileLock(self._folder / ".lock")

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """Open one consistent view."""
        return self._transaction(self._archive if self._archived() else self._engine, "BEGIN")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """Open the one write transaction; it is durable when the block ends."""
        return self._transaction(self._engine, "BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    def _archived(self) -> bool:
        """Whether the store is read-only and at rest, where SQLite cannot make its side files."""
        return not os.access(self._folder, os.W_OK) and not (self._folder / f"{FILE}-wal").exists()

    @contextmanager
    def _transaction(self, engine: sa.Engine, begin: str) -> Iterator[sa.Connection]:
        with store_errors(self._folder), engine.begin() as connection:
            connection.exec_driver_sql(begin)
            if not self._checked:
                _check_schema(connection)
                self._checked = True
            yield connection


def _engine(file: Path) -> sa.Engine:
    # The driver's own transaction handling is off, so that `Records` can choose how to begin.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def durable(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _archive_engine(file: Path) -> sa.Engine:
    # No pool: such a connection would never notice that the file's owner has written to it.
    return sa.create_engine(
        sa.URL.create("sqlite", database=file.as_uri(), query={"uri": "true", "immutable": "1"}),
        connect_args={"isolation_level": None},
        poolclass=sa.NullPool,
        hide_parameters=True,
    )


def _check_schema(connection: sa.Connection) -> None:
    found = " ".join(map(str, connection.scalars(sa.select(schema))))
    if not re.fullmatch(r"\d{4}", found):
        raise IntegrityError("The records database's schema number was altered.", RESTORE)
    if found != SCHEMA:
        raise StoreError(
            f"This store has schema {found}, and this release of Concord reads {SCHEMA}.",
            "Upgrade Concord.",
        )


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    """Turn failures of the disk or the database into Concord's errors."""
    try:
        yield
    except (sa.exc.OperationalError, OSError) as error:
        raise StoreError(
            f"Cannot use the store at {folder}: {getattr(error, 'orig', error)}.",
            "Check that it is writable and that the disk has room, then try again.",
        ) from error
    except sa.exc.DatabaseError as error:
        raise IntegrityError(f"The store at {folder} is damaged: {error.orig}.", RESTORE) from error


def batched(items: Iterable[T], size: int = KEYS_PER_QUERY) -> Iterator[list[T]]:
    """Split keys into lists that any database accepts in one query."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def stored_objects(connection: sa.Connection, digests: Iterable[str]) -> dict[str, int]:
    """Give those of the digests that are stored, each with the entry that first stored it."""
    query = sa.select(objects.c.digest, objects.c.seq)
    return {
        digest: seq
        for batch in batched(digests)
        for digest, seq in connection.execute(query.where(objects.c.digest.in_(batch)))
    }


def put_objects(connection: sa.Connection, new: Mapping[str, tuple[int, bytes]]) -> None:
    """Store contents under their digests, each with its entry, unless they are there already."""
    stored = stored_objects(connection, new)
    rows = [
        {"digest": digest, "seq": seq, "content": content}
        for digest, (seq, content) in new.items()
        if digest not in stored
    ]
    if rows:
        connection.execute(objects.insert(), rows)


def get_objects(connection: sa.Connection, digests: Iterable[str], what: str) -> dict[str, bytes]:
    """Fetch objects, and check each against its name."""
    found: dict[str, bytes] = {}
    query = sa.select(objects.c.digest, objects.c.content)
    for batch in batched(set(digests)):
        rows = connection.execute(query.where(objects.c.digest.in_(batch)))
        found |= {row.digest: row.content for row in rows}
        for digest in batch:
            content = found.get(digest)
            if not isinstance(content, bytes) or digest_of(content) != digest:
                fate = "is missing from" if content is None else "was altered in"
                raise IntegrityError(f"{what} {fate} the records database.", RESTORE)
    return found
