"""The records database: its tables, its transactions, and content-addressed objects."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from concord_contracts.errors import IntegrityError, StoreError
from concord_registry.canonical import digest_of

FILE = "records.db"
SCHEMA = "0001"
WAIT_SECONDS = 120
RESTORE = "Run `concord audit verify`, and restore the store from a backup."

metadata = sa.MetaData()
entries = sa.Table(
    "entries",
    metadata,
    sa.Column(
        "seq",
        sa.BigInteger().with_variant(sa.Integer, "sqlite"),
        primary_key=True,
        autoincrement=False,
    ),
    sa.Column("previous", sa.Text, nullable=False),
    sa.Column("time", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("trial", sa.Text, nullable=False),
    sa.Column("body_digest", sa.Text, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("entries_by_kind", "kind", "seq"),
)
objects = sa.Table(
    "objects",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)
schema = sa.Table(
    "alembic_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True)
)


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._engine = _engine(folder / FILE)
        self._checked = False

    def exists(self) -> bool:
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
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """Open the one write transaction; it is durable when the block ends."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with store_errors(self._folder), self._engine.begin() as connection:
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


def _check_schema(connection: sa.Connection) -> None:
    found = connection.scalar(sa.select(schema))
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


def put_object(connection: sa.Connection, content: bytes) -> str:
    digest = digest_of(content)
    if connection.scalar(sa.select(objects.c.digest).where(objects.c.digest == digest)) is None:
        connection.execute(objects.insert(), {"digest": digest, "content": content})
    return digest


def get_object(connection: sa.Connection, digest: str, what: str) -> bytes:
    """Fetch an object, and check it against its name."""
    content = connection.scalar(sa.select(objects.c.content).where(objects.c.digest == digest))
    if not isinstance(content, bytes) or digest_of(content) != digest:
        fate = "is missing from" if content is None else "was altered in"
        raise IntegrityError(f"{what} {fate} the records database.", RESTORE)
    return content
