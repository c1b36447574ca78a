"""Which cohorts, and which earlier looks at outcomes, lie behind a version."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from concord_contracts.cohort import Cohort
from concord_registry.ledger.lineage import ancestors, is_imported
from concord_registry.ledger.versions import Version
from concord_registry.signatures.card import outline
from concord_registry.signatures.document import Signature
from concord_registry.store.lineage import looks, stored_samples
from concord_registry.store.store import Transaction

FITTED = ("training", "tuning")


@dataclass(frozen=True)
class Seen:
    """A cohort behind a version. If the store lacks its samples, only `digests` may be known."""

    version: str
    role: str
    cohort: Cohort | None
    digests: Sequence[str] = ()

    def __str__(self) -> str:
        return f"the {self.role} cohort of {self.version}"


def seen_by(transaction: Transaction, version: Version) -> list[Seen]:
    """Give every cohort of the version and its ancestors, those that were fitted on first."""
    found, line = [], _lineage(transaction, version)
    for member, signature in line:
        held = member.registration.data["samples"]
        for role in held:
            found += [Seen(member.ref, role, c) for c in stored_samples(transaction, member, role)]
        # Another member answers for a child, for a combination, and for a version that came back.
        answered = member.embeds or any(
            other.digest == signature.provenance.parent
            or (other.digest == member.digest and is_imported(member) and not is_imported(other))
            for other, _ in line
        )
        if not (answered or held.get("training")):
            sources = [part.provenance.cohorts for part in _parts(signature)]
            digests = [d for cohorts in sources for role in FITTED for d in cohorts.get(role, [])]
            found.append(Seen(member.ref, " or ".join(FITTED), None, digests))
    return sorted(found, key=lambda seen: not seen.role.startswith(FITTED))


def informed_thresholds(
    transaction: Transaction, version: Version, samples: Collection[str]
) -> Iterator[str]:
    """Say where cuts were changed after a look at any of these samples, which may have set them."""
    for member, signature in _lineage(transaction, version):
        # A combination reads its components' scores, so their thresholds do not matter.
        if signature.provenance.origin != "rethreshold" or member.embeds != version.embeds:
            continue
        for look in looks(transaction, member.name):
            if look.seq > member.registration.seq:
                break
            rows = json.loads(transaction.get(look.content["objects"][1], "A validation"))
            if again := {r["sample"] for r in rows["samples"] if r["analysed"]} & set(samples):
                yield (
                    f"The threshold of {member.ref} was set after {len(again)} of these samples "
                    f"had been seen (ledger entry {look.seq}). If they informed it, the figures by "
                    "call are apparent."
                )
                break


def _lineage(transaction: Transaction, version: Version) -> list[tuple[Version, Signature]]:
    """Give the version and its ancestors, each with its signature."""

    def signature(member: Version) -> Signature:
        content = transaction.get(member.digest, f"The signature of {member.ref}")
        return Signature.from_bytes(content)

    def named_digests(member: Version) -> set[str]:
        whole = signature(member)
        parents = {part.provenance.parent for part in _parts(whole) if part.provenance.parent}
        return parents | {digest for _, digest, _ in outline(whole)}

    members = [version, *ancestors(version, transaction.state.versions, named_digests)]
    return [(member, signature(member)) for member in members]


def _parts(signature: Signature) -> list[Signature]:
    return [signature, *(part for _, _, part in outline(signature))]
