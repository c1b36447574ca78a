"""Reports and comparisons of versions. matplotlib is slow to import, so it loads on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from concord_contracts.errors import InputError
from concord_registry.ledger.lineage import parents
from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base
from concord_registry.registry.browsing import read_card, stored_signature
from concord_registry.store.lineage import stored_diagnostics

if TYPE_CHECKING:
    from concord_registry.reports import Report
    from concord_registry.validation.comparison import Comparison


class Reporting(Base):
    def report(self, ref: str) -> Report:
        """Give a version's card, to `save` as HTML or to take the `figures` from."""
        from concord_registry.reports.card import signature_card

        with self._store.reading() as transaction:
            version = transaction.state.resolve(ref)
            line = parents(version, transaction.state.versions)
            ancestors = [read_card(transaction, parent) for parent in line]
            card = read_card(transaction, version)
            signature = stored_signature(transaction, version.digest, version.ref)
            diagnostics = stored_diagnostics(transaction, version)
            inherited = stored_diagnostics(transaction, line[-1]) if line else []
        return signature_card(card, signature, diagnostics, ancestors, inherited)

    def diff(
        self,
        old: str,
        new: str,
        expression: Source | None = None,
        *,
        clinical: Source | Sequence[Source] | None = None,
        where: Mapping[str, Any] | None = None,
        exclude: Mapping[str, Any] | None = None,
    ) -> Comparison:
        """Say what changed between two versions and, given `expression`, how many calls change.

        That count is recorded in the ledger as an analysis.
        """
        from concord_registry.cohorts.description import CohortDescription
        from concord_registry.documents import parse
        from concord_registry.validation.comparison import compare

        if expression is None:
            if clinical is not None or where or exclude:
                raise InputError("There is no cohort to choose from.", "Give an expression file.")
            return compare(self._context, old, new)
        keys = {"clinical": clinical, "where": where or {}, "exclude": exclude or {}}
        with self._store.recording_refusal("diff", ref=new):
            cohort = parse(CohortDescription, {"expression": expression, **keys}, "the cohort")
            return compare(self._context, old, new, cohort)
