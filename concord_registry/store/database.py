"""What differs between the databases that can hold the records. All queries are the same."""

from contextlib import AbstractContextManager
from typing import Protocol

import sqlalchemy as sa

from concord_contracts.errors import StoreError

WAIT_SECONDS = 120


class OutdatedError(StoreError):
    """A database has an older schema, which `store upgrade` would migrate."""


class Database(Protocol):
    """Each method turns the database's failures into Concord's errors."""

    @property
    def place(self) -> str:
        """Where it is, for messages. Never a password."""

    def exists(self) -> bool:
        """Whether it holds a store."""

    def creating(self) -> AbstractContextManager[sa.Connection | None]:
        """Give an empty database to fill, which appears whole or not at all; None if it exists."""

    def transaction(self, writing: bool) -> AbstractContextManager[sa.Connection]:
        """Open one consistent view, or the only write transaction, which ends durably."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Take a lock between processes. It blocks no transaction, and a kill releases it."""

    def purge(self) -> None:
        """Rewrite its files, so that they keep nothing of rows that were changed or deleted."""

    def close(self) -> None:
        """Close its connections. It opens new ones if it is used again."""
