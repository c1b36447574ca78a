"""Fetches what the store holds on a version: its diagnostics, samples and validations."""

from pydantic import TypeAdapter

from concord_contracts.cohort import Cohort
from concord_contracts.diagnostics import Diagnostic
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.versions import Version
from concord_registry.store.arrays import unpack_samples
from concord_registry.store.entries import read_checked
from concord_registry.store.store import Transaction


def stored_diagnostics(transaction: Transaction, version: Version) -> list[Diagnostic]:
    content = transaction.get(
        version.registration.data["diagnostics"], f"A record of {version.ref}"
    )
    return TypeAdapter(list[Diagnostic]).validate_json(content)


def stored_samples(transaction: Transaction, version: Version, role: str) -> list[Cohort]:
    """Give the ids, features and sentinels of the version's own cohorts of one role."""
    return [
        unpack_samples([transaction.get(digest, f"A cohort of {version.ref}") for digest in parts])
        for parts in version.registration.data["samples"].get(role, [])
    ]


def stored_reference(transaction: Transaction, version: Version) -> Cohort | None:
    """Give the samples behind the version's reference, which a new threshold inherits."""
    while not (found := stored_samples(transaction, version, "reference")) and version.parent:
        version = transaction.state.versions[version.parent]
    return found[0] if found else None


def lineage(transaction: Transaction, version: Version) -> list[Version]:
    """Give the version, then all that it came from: parents, components, and theirs."""
    found = [version]
    for member in found:
        for ref in filter(None, [member.parent, *member.embeds]):
            if ref not in (known.ref for known in found):
                found.append(transaction.state.versions[ref])
    return found


def looks(transaction: Transaction, name: str) -> list[Entry]:
    """Give the validations of every version of `name`, also those made under another name."""
    digests = {v.digest for v in transaction.state.versions.values() if v.name == name}
    entries = read_checked(transaction.connection, ["validate"])
    return [entry for entry in entries if entry.data["digest"] in digests]
