"""The scoring path: map, transform, fill, standardise, score, check, rank and call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from concord_contracts.cohort import Floats, Positions, union
from concord_contracts.errors import some
from concord_contracts.invariance import run_method
from concord_contracts.method import NO_CALL, Method
from concord_contracts.readers import Unit
from concord_registry.signatures.calls import Ranking, calls
from concord_registry.signatures.document import Signature
from concord_registry.signatures.panel import Gauge, Measurements
from concord_registry.signatures.quality import Inspector

BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class Scored:
    """A result for each sample. A no-call's score and percentile are NaN."""

    score: Floats
    percentile: Floats
    call: NDArray[np.object_]
    reason: NDArray[np.object_]
    components: dict[str, Floats] = field(default_factory=dict)

    def take(self, rows: Positions | slice) -> Scored:
        parts = {name: column[rows] for name, column in self.components.items()}
        return Scored(
            self.score[rows], self.percentile[rows], self.call[rows], self.reason[rows], parts
        )


class ScoringPath:
    """A signature's computation. Every `values` argument has the columns in `reads`.

    It trusts the document. Results for patients come from a `Scorer`, which verifies it first.
    """

    def __init__(
        self, signature: Signature, method: Method, components: Sequence[ScoringPath] = ()
    ) -> None:
        self.signature, self.method, self.components = signature, method, components
        reference, features = signature.reference, signature.panel.features
        self.gauge = Gauge(signature.panel)
        self.mean, self.sd = np.array(reference.mean), np.array(reference.sd)
        self.ranking = Ranking(np.array(reference.scores))
        self._features = pd.Index(features, dtype=object)
        self._weighted = self._features.isin(list(signature.weights))
        self._inspector = (
            None
            if reference.quality is None
            else Inspector(reference.quality, self.mean, self.sd, len(features))
        )
        self.reads: pd.Index[str] = union([p.reads for p in components] or [self.gauge.reads])
        self.units: frozenset[Unit] = frozenset().union(
            *([p.units for p in components] or [self.gauge.units])
        )
        self.columns = [self.reads.get_indexer(part.reads) for part in components]

    @cached_property
    def feature_reads(self) -> pd.Index[str]:
        """The ids in `reads` that supply features rather than sentinels."""
        return union([p.feature_reads for p in self.components] or [self.gauge.feature_reads])

    def corrected(self, values: Floats) -> Floats:
        """Give the features and then the sentinels as scoring uses them, NaN where missing."""
        return self.gauge.measure(values).x

    def measure(self, values: Floats) -> Floats:
        """Give the features' values, NaN where missing. A combination's are scores."""
        if not self.components:
            return self.corrected(values)[:, : len(self._features)]
        parts = zip(self.components, self.columns, strict=True)
        return np.column_stack([p.unchecked(p.measure(values.take(c, axis=1))) for p, c in parts])

    def inputs(self, x: Floats) -> Floats:
        """Give the features' values as the method takes them; blanks take the reference mean."""
        mean, sd = self.mean[: x.shape[1]], self.sd[: x.shape[1]]
        x = np.where(np.isnan(x), mean, x)
        return (x - mean) / sd if self.signature.method.input == "standardised" else x

    def unchecked(self, x: Floats) -> Floats:
        """Score the features' values whatever QC says."""
        return run_method(self.method, self.signature.state, self.inputs(x))

    def score(self, values: Floats) -> Scored:
        """Give each sample its result, or a no-call and the reason."""
        n = len(values)
        scores, reasons = np.full(n, np.nan), np.full(n, "", dtype=object)
        parts = np.full((n, len(self.components)), np.nan)
        step = max(BLOCK_CELLS // len(self.reads), 1)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            # An absurd value may overflow, and then fails QC like any other.
            with np.errstate(over="ignore", invalid="ignore"):
                x, scores[rows], reasons[rows] = self._score_block(values[rows])
            parts[rows] = x[:, : len(self.components)]
        percentiles = self.ranking.percentile(scores)
        labels = calls(self.signature.thresholds, scores, percentiles)
        labels[np.isnan(scores)] = NO_CALL
        named = {
            c.name: column for c, column in zip(self.signature.components, parts.T, strict=True)
        }
        return Scored(scores, percentiles, labels, reasons, named)

    def _score_block(self, values: Floats) -> tuple[Floats, Floats, list[str]]:
        x, faults, notes = self._combine(values) if self.components else self._inspect(values)
        scores = np.full(len(x), np.nan)
        passed = np.ones(len(x), dtype=bool)
        passed[list(faults)] = False
        if passed.any():
            scores[passed] = self.unchecked(x[passed])
        low, high = self.signature.meaning.bounds
        for row in np.flatnonzero(
            passed & ~(np.isfinite(scores) & (scores >= low) & (scores <= high))
        ):
            faults[int(row)], scores[row] = "the method gave no score within its range", np.nan
        return x, scores, [faults.get(row) or notes.get(row, "") for row in range(len(x))]

    def _inspect(self, values: Floats) -> tuple[Floats, dict[int, str], dict[int, str]]:
        measured = self.gauge.measure(values)
        x = measured.x[:, : len(self._features)]
        faults = self._inspector.faults(measured.x) if self._inspector else {}
        notes, allowed = {}, self.signature.max_missing
        missing = np.isnan(x)
        for row in np.flatnonzero(missing.any(axis=1)).tolist():
            lost, weighted = missing[row], missing[row] & self._weighted
            names = self._features[weighted].append(self._features[lost & ~weighted])
            if lost.mean() > allowed or weighted.sum() / self._weighted.sum() > allowed:
                faults[row] = (
                    f"{lost.sum()} of {len(lost)} features are missing ({weighted.sum()} of the "
                    f"{self._weighted.sum()} that carry weight; {allowed:.0%} may be): "
                    + some(names, 10)
                )
            else:
                notes[row] = f"missing, and given the reference mean: {some(names, 50)}"
        return x, faults | self._transform_faults(measured), notes

    def _transform_faults(self, measured: Measurements) -> dict[int, str]:
        faults = {
            int(row): f"genes that hold {measured.library_missing[row]:.0%} of the counts are "
            "missing, so counts per million cannot be computed"
            for row in np.flatnonzero(measured.library_missing > self.signature.max_missing)
        }
        negative = (
            f"it has negative values, so it seems logged already; this signature applies "
            f"{self.signature.panel.transform} itself"
        )
        return faults | dict.fromkeys(np.flatnonzero(measured.negative).tolist(), negative)

    def _combine(self, values: Floats) -> tuple[Floats, dict[int, str], dict[int, str]]:
        parts = [
            p.score(values.take(c, axis=1))
            for p, c in zip(self.components, self.columns, strict=True)
        ]
        x = np.column_stack([part.score for part in parts])
        faults: dict[int, str] = {}
        notes: dict[int, str] = {}
        for name, part in zip(self._features, parts, strict=True):
            for row in np.flatnonzero(part.reason != "").tolist():
                kept = faults if part.call[row] == NO_CALL else notes
                kept[row] = "; ".join(filter(None, [kept.get(row), f"{name}: {part.reason[row]}"]))
        return x, faults, notes
