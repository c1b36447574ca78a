"""A store, as one person uses it."""

from __future__ import annotations

import getpass
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from concord_contracts.errors import ConcordError, NotFoundError, StoreError
from concord_registry.store import ledger
from concord_registry.store.keys import Key, load_key
from concord_registry.store.ledger import Entry
from concord_registry.store.records import Records, get_object, put_object
from concord_registry.store.standing import RULES, Standing

if TYPE_CHECKING:
    from concord_registry.store.catalogue import Catalogue

PathLike = str | os.PathLike[str]


class Transaction:
    """One view of the records. What is appended commits together with its objects."""

    def __init__(
        self, store: Store, connection: sa.Connection, standing: Standing, head: Entry | None
    ) -> None:
        self._store, self.connection, self.standing, self.head = store, connection, standing, head

    def require(self, action: str, *roles: str) -> None:
        self.standing.require(self._store.key.public, action, *roles)

    def get(self, digest: str, what: str) -> bytes:
        return get_object(self.connection, digest, what)

    def append(
        self, kind: str, data: Mapping[str, Any], objects: Sequence[bytes] = (), trial: str = ""
    ) -> Entry:
        """Add an entry. A kind that changes the standing is signed, and must pass its rule."""
        key = self._store.key
        person = self.standing.people.get(key.public)
        body = {
            "person": person.name if person else _login_name(),
            "key": key.public,
            "data": data,
            "objects": [put_object(self.connection, content) for content in objects],
            "after": self.standing.after,
        }
        entry = ledger.next_entry(self.head, kind, body, trial, key if kind in RULES else None)
        if kind in RULES:
            self.standing = self.standing.then(entry)
        ledger.insert(self.connection, [entry])
        self.head = entry
        return entry


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return "owner"


class Store:
    def __init__(self, folder: PathLike | None = None, key: PathLike | None = None) -> None:
        folder = folder or os.environ.get("CONCORD_STORE") or "registry_store"
        self.folder = Path(folder).expanduser().resolve()
        self.records = Records(self.folder)
        self._key_file = key
        self._standing = Standing()

    @cached_property
    def key(self) -> Key:
        return load_key(self._key_file)

    @cached_property
    def catalogue(self) -> Catalogue:
        # Scoring must not import MLflow.
        from concord_registry.store.catalogue import Catalogue

        return Catalogue(self.folder)

    def create(self) -> None:
        """Make the store if there is none. Its first writer is its owner."""
        _ = self.key
        self.records.create()
        with self.writing() as transaction:
            if not transaction.standing.people:
                transaction.append("found", {})

    def require_exists(self) -> None:
        if not self.records.exists():
            raise NotFoundError(
                f"There is no store at {self.folder}.",
                "Give its folder with --store or CONCORD_STORE, or start one with `concord train`.",
            )

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        self.require_exists()
        known = self._standing
        with self.records.reading() as connection:
            yield self._catch_up(connection, known)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        self.require_exists()
        known = self._standing
        with self.records.writing() as connection:
            yield self._catch_up(connection, known)

    def standing(self) -> Standing:
        with self.reading() as transaction:
            return transaction.standing

    @contextmanager
    def recording_refusal(self, action: str, **about: str) -> Iterator[None]:
        """Record why the block was refused, if the ledger can still be written."""
        try:
            yield
        except StoreError:
            raise
        except ConcordError as error:
            with suppress(ConcordError), self.writing() as transaction:
                transaction.append("refusal", {"action": action, **about, "cause": error.cause})
            raise

    def _catch_up(self, connection: sa.Connection, standing: Standing) -> Transaction:
        head = ledger.read_head(connection)
        if head is None or head.seq < standing.seq:
            standing = Standing()
        for entry in ledger.read_entries(connection, list(RULES), after=standing.seq):
            standing = standing.replay(entry)
        if head is not None and head.hash != standing.after:
            head.check()
            standing.check_follows(head)
        self._standing = standing
        return Transaction(self, connection, standing, head)
