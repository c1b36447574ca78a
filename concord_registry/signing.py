"""Signings: a person states, with their key, what a version now is and why."""

from concord_contracts.errors import InputError, StoreError
from concord_contracts.progress import log
from concord_registry.store.records import store_errors
from concord_registry.store.store import Store
from concord_registry.store.versions import Version

MEANINGS = {
    "lock": "I freeze this version for scoring.",
    "retire": "I withdraw this version from scoring.",
}


def check_reason(reason: str) -> str:
    if not reason.strip():
        raise InputError("The reason is blank.", "Say why, for whoever audits this later.")
    return reason.strip()


def sign(store: Store, kind: str, version: Version, reason: str) -> Version:
    data = {
        "version": version.ref,
        "digest": version.digest,
        "meaning": MEANINGS[kind],
        "reason": check_reason(reason),
    }
    with store.writing() as transaction:
        transaction.append(kind, data)
    _mirror(store, version.ref)
    return transaction.standing.versions[version.ref]


def _mirror(store: Store, ref: str) -> None:
    """Bring MLflow up to date. The signing stands even if that fails, as the ledger decides."""
    try:
        with store_errors(store.folder), store.records.exclusive():
            store.catalogue.mirror(store.standing().versions[ref])
    except StoreError as error:
        log.warning(f"The signing is recorded, but MLflow does not show it yet. {error.cause}")
