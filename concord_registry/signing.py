"""Signings: a person states, with their key, what a version now is and why."""

from typing import Any

from concord_contracts.errors import InputError, StateError
from concord_registry.store.store import Store
from concord_registry.store.versions import Version

MEANINGS = {
    "admit": "I admit this key, in these roles.",
    "revoke": "I withdraw these roles from this key.",
    "lock": "I freeze this version for scoring.",
    "approve": "I have reviewed this version, and approve it for its intended use.",
    "import": "I accept this version, as frozen in another store, for scoring here.",
    "retire": "I withdraw this version from scoring.",
    "open": "I open this trial under this protocol.",
    "amend": "I put this protocol in force for this trial's further assignments.",
    "correct": "I supersede this subject's assignment.",
    "close": "I close this trial.",
}


def check_reason(reason: str) -> str:
    if not reason.strip():
        raise InputError("The reason is blank.", "Say why, for whoever audits this later.")
    return reason.strip()


def stating(kind: str, reason: str) -> dict[str, str]:
    """Give what every signing states, beside who and when."""
    return {"meaning": MEANINGS[kind], "reason": check_reason(reason)}


def sign(store: Store, kind: str, version: Version, reason: str, **more: Any) -> Version:
    data = {"version": version.ref, "digest": version.digest, **stating(kind, reason), **more}
    try:
        with store.writing() as transaction:
            transaction.append(kind, data)
    except StateError:
        # This may be the second attempt at a signing that was interrupted before MLflow saw it.
        store.mirror()
        raise
    store.mirror()
    return transaction.standing.versions[version.ref]
