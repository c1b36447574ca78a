"""`log2` and `log-cpm`. Format 1 signatures use them, so their arithmetic must keep its bits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts import Cohort, Floats, Params, State, Transformed, TransformSpec
from concord_stats.sums import ordered_sum


class Log2:
    """log2(1 + value)."""

    spec = TransformSpec("log2", "log2(1 + value), for TPM or intensities", unit="abundance")

    def fit(self, reference: Cohort, params: Params) -> tuple[State, Sequence[str]]:
        return {}, list(reference.features)

    def load(self, state: State, features: Sequence[str]) -> "FittedLog2":
        return FittedLog2(features)

    def example(self, logged: Cohort) -> tuple[Cohort, dict[str, Any]]:
        return replace(logged, x=np.exp2(logged.x)), {}


class FittedLog2:
    def __init__(self, features: Sequence[str]) -> None:
        self.reads = features

    def apply(self, values: Floats, max_missing: float) -> Transformed:
        return Transformed(np.log2(np.maximum(values, 0) + 1))

    def invert(self, x: Floats) -> Floats:
        values: Floats = np.maximum(np.exp2(x) - 1, 0)
        return values


class LogCpm:
    """log2(1 + counts per million), where the total is over the reference's genes."""

    spec = TransformSpec("log-cpm", "log2(1 + counts per million), for read counts", unit="counts")

    def fit(self, reference: Cohort, params: Params) -> tuple[State, Sequence[str]]:
        counts, genes = np.nan_to_num(reference.x), list(reference.features)
        shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)).mean(axis=0)
        return {"library": genes, "library_shares": shares.tolist()}, genes

    def load(self, state: State, features: Sequence[str]) -> "FittedLogCpm":
        return FittedLogCpm(state, features)

    def example(self, logged: Cohort) -> tuple[Cohort, dict[str, Any]]:
        return replace(logged, x=np.exp2(logged.x).round()), {}


class FittedLogCpm:
    def __init__(self, state: State, features: Sequence[str]) -> None:
        self.reads = list(dict.fromkeys([*features, *state["library"]]))
        self._count = len(features)
        self._library = pd.Index(self.reads).get_indexer(pd.Index(state["library"]))
        self._shares = np.array(state["library_shares"])

    def apply(self, values: Floats, max_missing: float) -> Transformed:
        counts = np.maximum(values, 0)
        library = counts.take(self._library, axis=1)
        missing = ordered_sum(np.isnan(library) * self._shares)
        # Missing genes are taken to hold their usual share of the counts.
        total = ordered_sum(np.nan_to_num(library)) / np.maximum(1 - missing, 1e-9)
        per_million = counts[:, : self._count] / np.where(total > 0, total, np.inf)[:, None] * 1e6
        faults = {
            row: f"genes that hold {missing[row]:.0%} of the counts are missing, so counts per "
            "million cannot be computed"
            for row in np.flatnonzero(missing > max_missing).tolist()
        }
        return Transformed(np.log2(per_million + 1), faults)

    def invert(self, x: Floats) -> Floats:
        counts = np.zeros((len(x), len(self.reads)))
        counts[:, self._library] = self._shares * 1e6
        counts[:, : self._count] = np.maximum(np.exp2(x) - 1, 0)
        return counts
