"""Enters a draft in MLflow, which numbers it, and then in the ledger, which makes it a version."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from concord_contracts.errors import StateError, StoreError, some
from concord_contracts.progress import log
from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger.state import LedgerState
from concord_registry.ledger.versions import Version
from concord_registry.signatures.card import cautions
from concord_registry.signatures.verification import Scorer
from concord_registry.store.arrays import pack_samples
from concord_registry.store.store import Store
from concord_registry.training.fit import Draft

if TYPE_CHECKING:
    from concord_registry.mlflow_mirror.mirror import Listing


def register(
    store: Store,
    name: str,
    draft: Draft,
    parent: Version | None = None,
    embeds: Sequence[str] = (),
    reason: str = "",
) -> Version:
    """Give the new draft, or the version that has this name and digest already."""
    _refuse_second_ledger(store)
    store.create()
    with store.records.exclusive():
        with store.reading() as transaction:
            transaction.require("register a version", "author")
            version = _existing(transaction.state, name, draft.scorer.digest)
        if version is None:
            store.catalogue.require_own(transaction.state.versions.values())
            version = _enter(store, name, draft, parent, embeds, reason)
        else:
            log.info(f"This signature is {version.ref} already ({version.state}).")
    store.mirror()
    for caution in cautions(draft.scorer.signature):
        log.warning(caution)
    _warn_of_unused_calls(draft.scorer)
    return version


def _warn_of_unused_calls(scorer: Scorer) -> None:
    """A cut on the wrong scale is valid, and would give every patient one call."""
    thresholds, scores = scorer.signature.thresholds, np.array(scorer.signature.reference.scores)
    made = set(scorer.model.call(scores))
    if unused := [call for call in thresholds.calls if call not in made]:
        log.warning(
            f"No sample of the reference would be called {some(unused)}: its scores run from "
            f"{scores[0]:.3g} to {scores[-1]:.3g}. Check the cuts and their scale."
        )


def _existing(state: LedgerState, name: str, digest: str) -> Version | None:
    for version in state.versions.values():
        if version.name != name and version.name.casefold() == name.casefold():
            raise StateError(
                f"'{name}' differs from '{version.name}' only in case.",
                "Use that name, or another.",
            )
        if (version.name, version.digest) == (name, digest):
            return version
    return None


def _refuse_second_ledger(store: Store) -> None:
    """A new ledger would write its own versions and states into another's catalogue."""
    # Another process may found the store and register between the first two looks.
    if not store.records.exists() and store.catalogue.versions() and not store.records.exists():
        raise StoreError(
            f"MLflow at {store.catalogue.place} has versions, and there are no records at "
            f"{store.records.place}.",
            "Set CONCORD_DATABASE_URL to their database, or give a new store an empty catalogue.",
        )


def _enter(
    store: Store,
    name: str,
    draft: Draft,
    parent: Version | None,
    embeds: Sequence[str],
    reason: str,
) -> Version:
    diagnostics = canonical([diagnostic.model_dump() for diagnostic in draft.diagnostics])
    samples = {role: [pack_samples(c) for c in group] for role, group in draft.samples.items()}
    number = store.catalogue.register(_listing(name, draft, parent, diagnostics))
    data = {
        "name": name,
        "number": number,
        "digest": draft.scorer.digest,
        "method": draft.scorer.signature.method.name,
        "parent": parent and parent.ref,
        "embeds": list(parent.embeds if parent else embeds),
        "reason": reason,
        "cohorts": draft.scorer.signature.provenance.cohorts,
        "diagnostics": digest_of(diagnostics),
        "samples": {
            role: [[digest_of(part) for part in parts] for parts in group]
            for role, group in samples.items()
        },
        "catalogue": store.catalogue.snapshot(name, number),
    }
    parts = [part for group in samples.values() for parts in group for part in parts]
    with store.writing() as transaction:
        transaction.append("register", data, [draft.scorer.content, diagnostics, *parts])
    return transaction.state.resolve(f"{name}:{number}")


def _listing(name: str, draft: Draft, parent: Version | None, diagnostics: bytes) -> Listing:
    from concord_registry.mlflow_mirror.mirror import Listing

    signature = draft.scorer.signature
    provenance, method = signature.provenance, signature.method
    needs = {
        "concord-registry": provenance.libraries["concord-registry"],
        method.distribution: method.version,
    }
    return Listing(
        name=name,
        content=draft.scorer.content,
        description=signature.intended_use,
        requirements=[f"{distribution}=={version}" for distribution, version in needs.items()],
        params={
            "method": method.name,
            "seed": str(provenance.seed),
            "features": str(len(signature.panel.features)),
            **{f"params.{key}": json.dumps(value) for key, value in provenance.params.items()},
        },
        metrics={f"{metric.name}.{metric.basis}": metric.value for metric in signature.metrics},
        tags={
            "concord.method": method.name,
            "concord.meaning": str(signature.meaning),
            "concord.thresholds": signature.thresholds.model_dump_json(),
            **({"concord.parent": parent.ref} if parent else {}),
        },
        files={"diagnostics.json": diagnostics},
    )
