"""The append-only ledger. The chain hashes headers only, each of which pins a salted body."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import orjson

from concord_contracts.errors import IntegrityError, RefusedError
from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger.keys import Key, signed_by

RESTORE = "Run `concord audit verify`, and restore the store from a backup."
GENESIS = "0" * 64
HEADER = ("seq", "previous", "time", "kind", "trial", "body_digest", "hash")
BODY = frozenset({"person", "key", "data", "objects", "after", "salt"})
# What reading a forged body raises, when its hashes are right and its shape is not.
MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def from_canonical(content: bytes) -> Any:
    """Parse JSON that Concord wrote, several times quicker than `json.loads` on a small body."""
    try:
        return orjson.loads(content)
    except ValueError:
        # It refuses a lone surrogate, which a file's name may have brought.
        return json.loads(content)


# Frozen, or parsed lazily, it would be too slow to make and read a million times.
@dataclass(slots=True, unsafe_hash=True)
class Entry:
    """A row of the ledger.

    The body's `content` is `person`, their `key`, the kind's own `data`, the digests of the
    `objects` that it stored, a `salt`, `after` (the hash of the latest signed entry before it)
    and, if it is signed itself, a `signature`. Results that were asked for under an idempotency
    key have its digest as `request`.
    """

    seq: int
    previous: str
    time: str
    kind: str
    trial: str
    body_digest: str
    hash: str
    body: bytes
    content: dict[str, Any] = field(init=False, repr=False, compare=False)
    data: dict[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        try:
            # A bundle withholds some bodies.
            self.content = from_canonical(self.body) if self.body else {}
            self.data = self.content.get("data", {})
        except MALFORMED:
            # `check` reports it.
            self.content = self.data = {}

    def check_header(self) -> None:
        if self.hash != header_hash(
            self.seq, self.previous, self.time, self.kind, self.trial, self.body_digest
        ):
            raise self.fault("has an altered header")

    def check(self) -> None:
        """Hold the entry against its own hashes and any signature."""
        self.check_header()
        if not isinstance(self.body, bytes) or digest_of(self.body) != self.body_digest:
            raise self.fault("has an altered body")
        content = self.content
        if not content.keys() >= BODY:
            raise self.fault("is malformed")
        if "signature" in content:
            try:
                statement = _statement(self.previous, self.time, self.kind, self.trial, content)
                if not signed_by(content["key"], statement, content["signature"]):
                    raise self.fault("has a signature that does not hold")
            except MALFORMED:
                raise self.fault("is malformed") from None

    def portable(self) -> dict[str, Any]:
        """Give the entry as plain data, to be checked outside its store."""
        return {name: getattr(self, name) for name in HEADER} | {"body": self.body.decode()}

    @classmethod
    def from_portable(cls, fields: Mapping[str, Any]) -> Entry:
        return cls(**{**fields, "body": fields["body"].encode()})

    def fault(self, what: str) -> IntegrityError:
        return IntegrityError(f"Ledger entry {self.seq} ({self.kind}) {what}.", RESTORE)

    def disallowed(self, refusal: RefusedError) -> IntegrityError:
        return self.fault(f"was not allowed: {refusal.cause.rstrip('.')}")


def header_hash(seq: int, previous: str, time: str, kind: str, trial: str, body_digest: str) -> str:
    return digest_of(f"{seq}\n{previous}\n{time}\n{kind}\n{trial}\n{body_digest}".encode())


def _statement(previous: str, time: str, kind: str, trial: str, body: Mapping[str, Any]) -> bytes:
    """What is signed. With `previous` in it, a signing vouches for every entry before it."""
    signed = {name: value for name, value in body.items() if name != "signature"}
    return b"concord ledger entry\n" + canonical([previous, time, kind, trial, signed])


def timestamp(moment: datetime) -> str:
    """Spell a time as the ledger does, so that text order is time order."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def now() -> str:
    return timestamp(datetime.now(UTC))


def next_entry(
    head: Entry | None,
    kind: str,
    body: Mapping[str, Any],
    trial: str = "",
    signer: Key | None = None,
) -> Entry:
    """Make the entry that follows `head`. Its time never precedes the head's."""
    seq, previous, time = (
        (head.seq + 1, head.hash, max(now(), head.time)) if head else (1, GENESIS, now())
    )
    body = {**body, "salt": secrets.token_hex(16)}
    if signer is not None:
        body["signature"] = signer.sign(_statement(previous, time, kind, trial, body))
    content = canonical(body)
    header = (seq, previous, time, kind, trial, digest_of(content))
    return Entry(*header, header_hash(*header), content)
