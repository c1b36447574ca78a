"""Reading signatures, which takes no key."""

from __future__ import annotations

import builtins
from dataclasses import asdict
from typing import Any

import pandas as pd

from concord_contracts.diagnostics import Diagnostic
from concord_contracts.errors import StateError
from concord_registry.ledger.versions import Version
from concord_registry.registry.base import Base
from concord_registry.signatures.card import describe
from concord_registry.signatures.document import Signature
from concord_registry.store.lineage import looks, stored_diagnostics
from concord_registry.store.store import Transaction


class Browsing(Base):
    def list(self) -> pd.DataFrame:
        """Give every version and its state."""
        versions = sorted(self._store.state().versions.values(), key=lambda v: (v.name, v.number))
        columns = ["name", "version", "state", "method", "parent", "registered", "digest"]
        rows = [_identity(v) | {"method": v.registration.data["method"]} for v in versions]
        return pd.DataFrame(rows, columns=columns)

    def show(self, ref: str) -> dict[str, Any]:
        """Describe a version. This works without its plugin."""
        with self._store.reading() as transaction:
            return read_card(transaction, transaction.state.resolve(ref))

    def diagnostics(self, ref: str) -> builtins.list[Diagnostic]:
        """Give the tables and curves from a version's training or bridge."""
        with self._store.reading() as transaction:
            return stored_diagnostics(transaction, transaction.state.resolve(ref))


def stored_signature(transaction: Transaction, digest: str, ref: str) -> Signature:
    """Read a signature to describe it. Only a `Scorer` may score."""
    return Signature.from_bytes(transaction.get(digest, f"The signature of {ref}"))


def read_card(transaction: Transaction, version: Version) -> dict[str, Any]:
    return {
        **_identity(version),
        **describe(stored_signature(transaction, version.digest, version.ref)),
        "stopped": _stopped(transaction, version),
        "history": [asdict(signing) for signing in version.signings],
        **_validations(transaction, version),
    }


def _stopped(transaction: Transaction, version: Version) -> str | None:
    """Say why a locked version cannot score, as when it embeds a retired one."""
    try:
        transaction.state.require_components(version)
    except StateError as error:
        return error.cause
    return None


def _validations(transaction: Transaction, version: Version) -> dict[str, list[dict[str, Any]]]:
    """Match by digest: a look at a cohort still counts when a signature takes another name."""
    found: dict[str, list[dict[str, Any]]] = {"validations": [], "other_validations": []}
    for entry in looks(transaction, version.name):
        key = "validations" if entry.data["digest"] == version.digest else "other_validations"
        found[key].append({"entry": entry.seq, "time": entry.time, **entry.data})
    return found


def _identity(version: Version) -> dict[str, Any]:
    return {
        "name": version.name,
        "version": version.number,
        "state": version.state,
        "digest": version.digest,
        "parent": version.parent,
        "registered": version.registration.time,
    }
