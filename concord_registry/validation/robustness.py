"""What the score is worth against random genes, and without a third of its own.

Both work by swapping or blanking columns, so they serve every method and refit nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_contracts.progress import track
from concord_registry.signatures.calls import calls
from concord_registry.signatures.path import ScoringPath
from concord_registry.validation.measuring import Leaf, rescore, weighted
from concord_registry.validation.patients import Patients
from concord_registry.validation.statistic import Statistic
from concord_stats.performance import performance
from concord_stats.scaling import standardise

MOST_DRAWS, FEWEST_DRAWS, DROPOUTS = 999, 99, 100
# Between those limits, the random signatures go through about this many values.
BUDGET = 100_000_000
UNSCORED = "the method gives no score for such values"


class Perturbations:
    """`headline` is the signature's own figure on these patients."""

    def __init__(
        self, path: ScoringPath, parts: list[Leaf], patients: Patients, headline: Statistic
    ) -> None:
        self._path, self._parts, self._patients, self._headline = path, parts, patients, headline
        genes = weighted(parts)
        self._size = len(genes)
        # For each leaf's features, which of the weighted genes it is, or -1.
        self._places = [genes.get_indexer(pd.Index(leaf.features)) for leaf in parts]

    def random_signatures(self, pool: Floats) -> Iterator[Statistic]:
        """Give the weights to columns drawn from `pool`, each scaled as the gene it replaces."""
        headline, size, n = self._headline, self._size, self._patients.n
        about = ("random_signatures", f"{headline.label} of random signatures", "", n)
        pool = pool[:, np.ptp(pool, axis=0) > 0]
        if headline.estimate is None or pool.shape[1] < size:
            few = f"the file has {pool.shape[1]} complete, varying genes, and it takes {size}"
            yield Statistic(*about, note=headline.note if headline.estimate is None else few)
            return
        genes, rng = np.ascontiguousarray(standardise(pool).T), np.random.default_rng(0)
        count = int(np.clip(BUDGET // (n * sum(map(len, self._places))), FEWEST_DRAWS, MOST_DRAWS))
        draws = (genes[rng.choice(len(genes), size, replace=False)] for _ in range(count))
        scores = self._score(track(map(self._swapped, draws), count, "Random signatures"))
        if not scores.size:
            yield Statistic(*about, note=UNSCORED)
            return
        figures = self._performance(scores)
        rank, total = 1 + int(np.sum(figures >= headline.estimate - 1e-12)), 1 + len(figures)
        note = f"median and middle 95%; {size} genes drawn from the file's {len(genes):,}"
        yield Statistic(*about, *_spread(figures), note=note)
        about = ("random_rank", f"Rank against {total - 1} random signatures", "", n)
        yield Statistic(*about, rank, p=rank / total, note=f"of {total}")

    def dropout(self) -> Iterator[Statistic]:
        """Give a third of the weighted genes the reference mean, as scoring does for a blank."""
        headline, patients, size = self._headline, self._patients, self._size
        about = ("dropout", f"{headline.label} without a third of the genes", "", patients.n)
        rng, lost = np.random.default_rng(0), round(size / 3)
        scores = self._score(self._blanked(rng.permutation(size)[:lost]) for _ in range(DROPOUTS))
        if not lost or not scores.size:
            yield Statistic(*about, note=UNSCORED if lost else "the signature has a single gene")
            return
        note = f"median and middle 95% of {scores.shape[1]} draws of {lost} genes from {size}"
        if headline.estimate is None:
            yield Statistic(*about, note=headline.note)
        else:
            yield Statistic(*about, *_spread(self._performance(scores)), note=note)
        if np.ptp(patients.score) > 0:
            alike = performance(scores, Outcome("activity", "score", patients.score))
            about = ("dropout_correlation", "Spearman with the full score", "", patients.n)
            yield Statistic(*about, *_spread(alike), note=note)
        called = calls(patients.signature.thresholds, scores, self._path.ranking.percentile(scores))
        changed = (called != patients.call[:, None]).mean(axis=0)
        about = ("dropout_calls_changed", "Share of calls that change", "", patients.n)
        yield Statistic(*about, *_spread(changed), note=note)

    def _swapped(self, genes: Floats) -> Iterator[Floats]:
        for leaf, places in zip(self._parts, self._places, strict=True):
            x, columns = leaf.x[:, : len(places)].copy(), np.flatnonzero(places >= 0)
            x[:, columns] = (
                genes[places[columns]].T * leaf.path.sd[columns] + leaf.path.mean[columns]
            )
            yield x

    def _blanked(self, genes: Positions) -> Iterator[Floats]:
        for leaf, places in zip(self._parts, self._places, strict=True):
            yield np.where(np.isin(places, genes), np.nan, leaf.x[:, : len(places)])

    def _score(self, draws: Iterable[Iterator[Floats]]) -> Floats:
        scores = np.column_stack([rescore(self._path, features) for features in draws])
        return scores.compress(np.isfinite(scores).all(axis=0), axis=1)

    def _performance(self, scores: Floats) -> Floats:
        return performance(self._patients.direction * scores, self._patients.outcome)


def _spread(values: Floats) -> tuple[float, float, float]:
    median, low, high = np.quantile(values, [0.5, 0.025, 0.975])
    return median, low, high
