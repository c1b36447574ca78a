"""Scoring patients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from concord_contracts.errors import InputError, NotFoundError, some
from concord_contracts.progress import log
from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base
from concord_registry.registry.browsing import stored_signature
from concord_registry.scoring.answers import Answer, recorded, scoring_entry
from concord_registry.scoring.batches import several
from concord_registry.scoring.groups import score_together
from concord_registry.scoring.requests import Records, Request

if TYPE_CHECKING:
    from concord_registry.reports.patient import PatientPages

UNCHANGED = "Give the frame that `score` returned, or some of its rows."


class Scoring(Base):
    def score(
        self,
        ref: str,
        expression: Source | Sequence[Source] | Records,
        *,
        expect: str | None = None,
    ) -> pd.DataFrame:
        """Score with a locked version, and record the results before returning them.

        `expression` is a DataFrame or a path, a list of them, or `{sample: {feature: value}}`.
        `expect` refuses any digest that does not start so. The result's `attrs` hold the score's
        `meaning`, the `thresholds`, any `warnings` and the ledger `entry`.
        """
        self._store.require_exists()
        values = expression if isinstance(expression, Mapping) else several(expression)
        (outcome,) = self.score_many([Request(self._store.actor, ref, values, expect)])
        if isinstance(outcome, Exception):
            raise outcome
        for warning in outcome.warnings:
            log.warning(warning)
        return outcome.frame()

    def score_many(self, requests: Sequence[Request]) -> list[Answer | Exception]:
        """Score several people's requests in one commit. Each gets its own answer or error."""
        return score_together(self._context, requests)

    def results(self, entry: int) -> Answer:
        """Give the results that a ledger entry recorded: your own, or as an auditor anyone's."""
        with self._store.reading() as transaction:
            found = scoring_entry(transaction, entry)
            signature = stored_signature(transaction, found.data["digest"], found.data["version"])
            return recorded(transaction, found, signature)

    def patient_pages(self, results: pd.DataFrame) -> PatientPages:
        """Give a one-page report for each row of what `score` returned, by sample id.

        The pages show what the ledger recorded, whatever has since been done to the frame.
        """
        from concord_registry.reports.patient import PatientPages

        foreign = InputError("These are not the results of one scoring in this store.", UNCHANGED)
        try:
            answer = self.results(results.attrs.get("entry", 0))
        except NotFoundError:
            raise foreign from None
        if not {"sample", "digest"} <= set(results.columns):
            raise foreign
        if (results["digest"] != answer.version.digest).any():
            raise foreign
        entry, rows = answer.entry, {sample: row for row, sample in enumerate(answer.samples)}
        if unknown := [sample for sample in results["sample"] if sample not in rows]:
            raise InputError(f"Ledger entry {entry.seq} did not score {some(unknown)}.", UNCHANGED)
        chosen = {sample: rows[sample] for sample in results["sample"]}
        return PatientPages(
            answer.signature, entry, answer.scored, chosen, answer.warnings, answer.since
        )
