"""Reading signatures, which takes no key."""

from __future__ import annotations

import builtins
from typing import Any

import pandas as pd

from concord_contracts.diagnostics import Diagnostic
from concord_registry.registry.base import Base
from concord_registry.signatures.card import describe
from concord_registry.signatures.document import Signature
from concord_registry.store.holdings import stored_diagnostics
from concord_registry.store.ledger import Entry
from concord_registry.store.versions import Version


class Browsing(Base):
    def list(self) -> pd.DataFrame:
        """Give every version and its state."""
        versions = sorted(
            self._store.standing().versions.values(), key=lambda v: (v.name, v.number)
        )
        columns = ["name", "version", "state", "method", "parent", "registered", "digest"]
        rows = [_identity(v) | {"method": v.registration.data["method"]} for v in versions]
        return pd.DataFrame(rows, columns=columns)

    def show(self, ref: str) -> dict[str, Any]:
        """Describe a version. This works without its plugin."""
        with self._store.reading() as transaction:
            version = transaction.standing.resolve(ref)
            content = transaction.get(version.digest, f"The signature of {version.ref}")
        history = [_event(entry) for entry in version.history]
        return _identity(version) | describe(Signature.from_bytes(content)) | {"history": history}

    def diagnostics(self, ref: str) -> builtins.list[Diagnostic]:
        """Give the tables and curves from a version's training or bridge."""
        with self._store.reading() as transaction:
            return stored_diagnostics(transaction, transaction.standing.resolve(ref))


def _identity(version: Version) -> dict[str, Any]:
    return {
        "name": version.name,
        "version": version.number,
        "state": version.state,
        "digest": version.digest,
        "parent": version.parent,
        "registered": version.registration.time,
    }


def _event(entry: Entry) -> dict[str, Any]:
    return {
        "action": entry.kind,
        "person": entry.content["person"],
        "key": entry.content["key"],
        "time": entry.time,
        "reason": entry.data["reason"],
        "entry": entry.seq,
    }
