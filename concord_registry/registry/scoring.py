"""Scoring patients."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from concord_contracts.errors import InputError, StateError, some
from concord_registry.cohorts.tables import Source
from concord_registry.registry.base import Base
from concord_registry.registry.browsing import stored_signature
from concord_registry.scoring import score
from concord_registry.store.ledger import Entry, read_numbered
from concord_registry.store.rules import SCORING_ROLES
from concord_registry.store.store import Transaction

if TYPE_CHECKING:
    from concord_registry.reports.patient import PatientPages

UNCHANGED = "Give the frame that `score` returned, or some of its rows."


class Scoring(Base):
    def score(
        self, ref: str, expression: Source | Sequence[Source], *, expect: str | None = None
    ) -> pd.DataFrame:
        """Score with a locked version, and record the results before returning them.

        `expression` is a DataFrame or a path, or a list of them. `expect` refuses any digest that
        does not start so. The result's `attrs` hold the score's `meaning`, the `thresholds`, any
        `warnings` and the ledger `entry`.
        """
        if isinstance(expression, str) or not isinstance(expression, Sequence):
            expression = [expression]
        return score(self._store, self._scorers, ref, expression, expect)

    def patient_pages(self, results: pd.DataFrame) -> PatientPages:
        """Give a one-page report for each row of what `score` returned, by sample id.

        The pages show what the ledger recorded, whatever has since been done to the frame.
        """
        from concord_registry.reports.patient import PatientPages

        with self._store.reading() as transaction:
            transaction.require("print results", *SCORING_ROLES)
            entry = _scoring_entry(transaction, results)
            if entry.content["key"] != transaction.actor.key:
                transaction.require("print the results of another person", "auditor")
            signature = stored_signature(transaction, entry.data["digest"], entry.data["version"])
            recorded = json.loads(transaction.get(entry.content["objects"][0], "A result"))
            warnings = list(results.attrs.get("warnings", ()))
            try:
                transaction.standing.require_locked(
                    transaction.standing.resolve(entry.data["version"])
                )
            except StateError as error:
                warnings.append(f"Since this result was recorded: {error.cause}")
        rows = {sample: row for row, sample in enumerate(recorded["sample"])}
        if unknown := [sample for sample in results["sample"] if sample not in rows]:
            raise InputError(f"Ledger entry {entry.seq} did not score {some(unknown)}.", UNCHANGED)
        chosen = {sample: rows[sample] for sample in results["sample"]}
        return PatientPages(signature, entry, recorded, chosen, warnings)


def _scoring_entry(transaction: Transaction, results: pd.DataFrame) -> Entry:
    seq, head = results.attrs.get("entry", 0), transaction.head
    if head and 0 < seq <= head.seq and {"sample", "digest"} <= set(results.columns):
        (entry,) = read_numbered(transaction.connection, [seq])
        if entry.kind == "score" and (results["digest"] == entry.data["digest"]).all():
            return entry
    raise InputError("These are not the results of one scoring in this store.", UNCHANGED)
