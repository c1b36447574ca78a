"""A store, as one person uses it."""

from __future__ import annotations

import getpass
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from concord_contracts.errors import (
    ConcordError,
    InputError,
    NotAllowedError,
    NotFoundError,
    StateError,
    StoreError,
)
from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger import entry as ledger
from concord_registry.ledger import rules
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.keys import Key
from concord_registry.ledger.state import LedgerState, Person, TokenError
from concord_registry.store import indexes as lookups
from concord_registry.store import records
from concord_registry.store.attachments import inputs
from concord_registry.store.clock import check_clock
from concord_registry.store.entries import insert_entries, read_entries, read_head
from concord_registry.store.keys import has_key, load_key
from concord_registry.store.records import Records, get_objects, put_objects

PathLike = str | os.PathLike[str]
LONGEST_KEY = 255

_CONTENT = sa.select(records.objects.c.content).where(
    records.objects.c.digest == sa.bindparam("digest")
)


@dataclass(frozen=True)
class Actor:
    """Who is acting: `key` finds them among the people. Without a `signer` they cannot sign.

    Under a `request`, the digest of an idempotency key, results are recorded at most once.
    """

    key: str
    signer: Key | None = None
    request: str | None = None

    @property
    def is_token(self) -> bool:
        return self.signer is None

    def require_signer(self) -> Key:
        if self.signer is None:
            raise NotAllowedError("This has to be signed.", "Use the command line, with your key.")
        return self.signer


class AnsweredError(Exception):
    """The actor's request was recorded before, with the same values, as `entry`."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry


class ReusedKeyError(StateError):
    def __init__(self, entry: Entry) -> None:
        super().__init__(
            f"This idempotency key was used for another request, ledger entry {entry.seq}.",
            "Use a new key for each request, and the same one only to retry it.",
        )


class Transaction:
    """One view of the records. What is appended commits together with its objects."""

    def __init__(
        self, store: Store, connection: sa.Connection, state: LedgerState, head: Entry | None
    ) -> None:
        self._store, self._connection, self.state, self.head = store, connection, state, head
        self._entries: list[Entry] = []
        self._objects: dict[str, tuple[int, bytes]] = {}
        self._answers: dict[str, Entry | None] = {}

    @property
    def actor(self) -> Actor:
        """Whose roles are checked and whom entries name, unless a call is given another."""
        return self._store.actor

    @property
    def connection(self) -> sa.Connection:
        """The connection, on which everything appended so far can be read."""
        self.flush()
        return self._connection

    def require(self, action: str, *roles: str, actor: Actor | None = None) -> Person:
        """Give the actor's person. Raises `NotAllowedError` unless they have one of the roles."""
        key = (actor or self.actor).key
        person = self.state.people.get(key)
        if person and person.expires:
            person.require_current(ledger.now())
        return self.state.require(key, action, *roles)

    def look_up(self, actors: Iterable[Actor]) -> None:
        """Find the answers to many actors' requests in one query, ahead of `answered`."""
        if new := {a.request for a in actors if a.request and a.request not in self._answers}:
            self._answers |= dict.fromkeys(new) | lookups.answering(self.connection, new)

    def answered(self, actor: Actor) -> Entry | None:
        """Give the entry that recorded the actor's request, if there is one."""
        self.look_up([actor])
        return self._answers.get(actor.request or "")

    def get(self, digest: str, what: str) -> bytes:
        return self.get_many([digest], what)[digest]

    def holds(self, digest: str, content: bytes) -> bool:
        """Whether an object is stored as exactly these bytes, which is quicker than hashing it."""
        return bool(self.connection.scalar(_CONTENT, {"digest": digest}) == content)

    def get_many(self, digests: Iterable[str], what: str) -> dict[str, bytes]:
        return get_objects(self.connection, digests, what)

    def append(
        self,
        kind: str,
        data: Mapping[str, Any],
        objects: Sequence[bytes] = (),
        trial: str = "",
        *,
        actor: Actor | None = None,
    ) -> Entry:
        """Add an entry. A kind that changes the standing is signed, and must pass its rule."""
        actor = actor or self.actor
        person, signed = self.state.people.get(actor.key), kind in rules.RULES
        digests = [digest_of(content) for content in objects]
        body = {
            "person": person.name if person else _login_name(),
            "key": actor.key,
            "data": data,
            "objects": digests,
            "after": self.state.after,
        }
        request = actor.request if kind in lookups.RESULT_KINDS else None
        if request:
            self._refuse_repeat(actor, kind, trial, data, digests)
            body["request"] = request
        signer = actor.require_signer() if signed else None
        entry = ledger.next_entry(self.head, kind, body, trial, signer)
        if person:
            person.require_current(entry.time)
        if request:
            self._answers[request] = entry
        if signed:
            self.state = rules.follow(self.state, entry)
        self._entries.append(entry)
        for digest, content in zip(digests, objects, strict=True):
            self._objects.setdefault(digest, (entry.seq, content))
        self.head = entry
        return entry

    def append_refusal(
        self, action: str, about: Mapping[str, Any], error: ConcordError, actor: Actor | None = None
    ) -> None:
        """A token that names nobody leaves no entry, so that it cannot fill the ledger."""
        trials = {trial.name: trial.id for trial in self.state.trials.values()}
        data = {"action": action, **about, "cause": error.cause}
        with suppress(TokenError):
            self.append("refusal", data, trial=trials.get(about.get("trial", ""), ""), actor=actor)

    def _refuse_repeat(
        self, actor: Actor, kind: str, trial: str, data: Mapping[str, Any], digests: Sequence[str]
    ) -> None:
        if (first := self.answered(actor)) is None:
            return
        # Inputs are compared, and not results: another machine's may differ in the last bit.
        asked = kind, trial, data["digest"], data.get("subjects"), inputs(data, digests)
        stored = inputs(first.data, first.content["objects"])
        known = first.data["digest"], first.data.get("subjects"), stored
        same = asked == (first.kind, first.trial, *known)
        raise AnsweredError(first) if same else ReusedKeyError(first)

    def flush(self) -> None:
        """Write what was appended, with one statement a table however many entries there are."""
        if self._entries:
            insert_entries(self._connection, self._entries)
            put_objects(self._connection, self._objects)
            lookups.insert(self._connection, self._entries, lambda d: self._objects[d][1])
            self._entries, self._objects = [], {}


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
        # None leaves the choice of MLflow to CONCORD_MLFLOW_URI, and "" means the folder's own.
        self.mlflow_uri: str | None = None
        self._key_file = key
        self._root = self
        self._standing = LedgerState()

    def acting(self, actor: Actor) -> Store:
        """Give this store as another actor uses it, such as a token's holder."""
        return _SharedStore(self._root, actor)

    @property
    def known(self) -> LedgerState:
        """The standing as this process last saw it, which may be out of date."""
        return self._root._standing

    @property
    def actor(self) -> Actor:
        return self._key_holder

    @cached_property
    def _key_holder(self) -> Actor:
        key = load_key(self._key_file)
        return Actor(key.public, key)

    @property
    def through_token(self) -> bool:
        """Whether the actor is a token's holder. Asking does not load a key."""
        return self is not self._root and self.actor.is_token

    def actor_for(self, idempotency_key: str | None) -> Actor:
        """Give the actor, with the digest under which their request is recorded at most once."""
        if idempotency_key is None:
            return self.actor
        if not 0 < len(idempotency_key) <= LONGEST_KEY:
            raise InputError(
                f"An idempotency key has 1 to {LONGEST_KEY} characters.", "Use a UUID."
            )
        # Keys belong to a person's name, so that they outlast a token.
        person = self.known.people.get(self.actor.key) or self.state().bearer(self.actor.key)
        return replace(self.actor, request=digest_of(canonical([person.name, idempotency_key])))

    def has_key(self) -> bool:
        return has_key(self._key_file)

    def create(self) -> None:
        """Make the store if there is none. Its first writer is its owner."""
        self.actor.require_signer()
        self.records.create()
        with self.writing() as transaction:
            if not transaction.state.people:
                transaction.append("found", {})

    def require_exists(self) -> None:
        if not self.records.exists():
            raise NotFoundError(
                f"There is no store at {self.records.place}.",
                "Give its folder with --store or CONCORD_STORE, or start one with `concord train`.",
            )

    def require_outside(self, output: Path) -> None:
        """Refuse to write a result over the store's own files."""
        if output.resolve().is_relative_to(self.folder) and output.exists():
            raise InputError(f"{output} is a file in the store.", "Write to another place.")

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        self.require_exists()
        known = self.known
        with self.records.reading() as connection:
            yield self._catch_up(connection, known)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        self.require_exists()
        known = self.known
        with self.records.writing() as connection:
            transaction = self._catch_up(connection, known)
            if transaction.head:
                check_clock(transaction.head)
            yield transaction
            transaction.flush()

    def state(self) -> LedgerState:
        with self.reading() as transaction:
            return transaction.state

    @contextmanager
    def recording_refusal(self, action: str, **about: Any) -> Iterator[dict[str, Any]]:
        """Record why the block was refused, if the ledger can still be written.

        The block may add to `about`. Its `trial` is a name, and its `subjects` can be looked up.
        """
        try:
            yield about
        except (StoreError, TokenError):
            raise
        except ConcordError as error:
            with suppress(ConcordError), self.writing() as transaction:
                transaction.append_refusal(action, about, error)
            raise

    def _catch_up(self, connection: sa.Connection, state: LedgerState) -> Transaction:
        head = read_head(connection)
        if head is None or head.seq < state.seq:
            state = LedgerState()
        if head is not None:
            head.check()
            if head.kind in rules.RULES or head.content["after"] != state.after:
                for entry in read_entries(connection, list(rules.RULES), state.seq):
                    state = rules.replay(state, entry)
            if head.hash != state.after:
                state.check_follows(head)
        self._root._standing = state
        if self.through_token:
            # Even what takes no key is closed to a token that is no longer good.
            state.bearer(self.actor.key)
        return Transaction(self, connection, state, head)


class _SharedStore(Store):
    """Another actor's use of an open store, on the same connections."""

    def __init__(self, root: Store, actor: Actor) -> None:
        self.folder = root.folder
        self.records = root.records
        self._key_file = root._key_file
        self._root = root
        self._actor = actor

    @property
    def actor(self) -> Actor:
        return self._actor
