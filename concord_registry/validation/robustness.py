"""Robustness: performance against random signatures, and with a third of the genes missing.

Both work by swapping or blanking columns, so they serve every method and refit nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_contracts.progress import track
from concord_registry.signatures.path import ScoringPath
from concord_registry.stats.findings import Patients, Statistic
from concord_registry.validation.profiles import Leaf, weighted_genes
from concord_stats.performance import performance
from concord_stats.scaling import moments

MOST_DRAWS, FEWEST_DRAWS, DROPOUTS = 999, 99, 100
# Within those limits, draw as many random signatures as take about this many values in all.
BUDGET = 100_000_000
BLOCK_CELLS = 1 << 21
UNSCORED = "the method gives no score for such values"


class _Block:
    """One leaf's inputs for some patients. A draw rewrites only the weighted genes."""

    def __init__(self, leaf: Leaf, genes: pd.Index[str], rows: slice) -> None:
        path, places = leaf.path, genes.get_indexer(pd.Index(leaf.features))
        self.rows, self._columns = rows, np.flatnonzero(places >= 0)
        self.genes = places[self._columns]
        self._path, self._measured = path, leaf.measured[rows]
        self._count, self._clinical = len(places), leaf.clinical[rows]
        self._x = self._inputs(leaf.x[rows])
        marks = np.array([path.mean, path.mean + path.sd])[:, : len(places)]
        self.mean, above = path.model.inputs(marks)[:, self._columns]
        self.sd = above - self.mean

    def with_values(self, values: Floats) -> Floats:
        self._x[:, self._columns] = values
        return self._x

    def without(self, lost: Positions) -> Floats:
        """Give the inputs with these genes blank, which also takes them out of the correction."""
        x = self._measured.copy()
        x[:, self._columns[np.isin(self.genes, lost)]] = np.nan
        return self._inputs(self._path.model.correct(x))

    def _inputs(self, corrected: Floats) -> Floats:
        return self._path.model.inputs(np.hstack([corrected[:, : self._count], self._clinical]))


class Perturbations:
    """Rescores the patients with changed genes. `headline` is the signature's own performance."""

    def __init__(
        self, path: ScoringPath, parts: list[Leaf], patients: Patients, headline: Statistic
    ) -> None:
        self._path, self._parts, self._patients, self._headline = path, parts, patients, headline
        self._genes, self._width = weighted_genes(parts), sum(len(leaf.features) for leaf in parts)

    def random_signatures(self, pool: Floats) -> Iterator[Statistic]:
        """Give the weights to columns drawn from `pool`, each scaled as the gene it replaces."""
        headline, size, n = self._headline, len(self._genes), self._patients.n
        about = ("random_signatures", f"{headline.label} of random signatures", "", n)
        usable = np.flatnonzero(np.ptp(pool, axis=0) > 0)
        if headline.estimate is None or len(usable) < size:
            few = f"the file has {len(usable)} complete, varying genes, and it takes {size}"
            yield Statistic(*about, note=headline.note if headline.estimate is None else few)
            return
        (mean, sd), rng = moments(pool), np.random.default_rng(0)

        def swapped(block: _Block, drawn: Positions) -> Floats:
            columns = drawn[block.genes]
            z = (pool[block.rows].take(columns, axis=1) - mean[columns]) / sd[columns]
            return block.with_values(z * block.sd + block.mean)

        count = int(np.clip(BUDGET // (n * self._width), FEWEST_DRAWS, MOST_DRAWS))
        draws = [rng.choice(usable, size, replace=False) for _ in range(count)]
        scores = self._score(swapped, draws, "Random signatures")
        if not scores.size:
            yield Statistic(*about, note=UNSCORED)
            return
        figures = self._performance(scores)
        rank, total = 1 + int(np.sum(figures >= headline.estimate - 1e-12)), 1 + len(figures)
        note = f"median and middle 95%; {size} genes drawn from the file's {len(usable):,}"
        yield Statistic(*about, *_spread(figures), note=note)
        about = ("random_rank", f"Rank against {total - 1} random signatures", "", n)
        yield Statistic(*about, rank, p=rank / total, note=f"of {total}")

    def dropout(self) -> Iterator[Statistic]:
        """Give a third of the weighted genes the reference mean, as scoring does for a blank."""
        headline, patients, size = self._headline, self._patients, len(self._genes)
        about = ("dropout", f"{headline.label} without a third of the genes", "", patients.n)
        rng, lost = np.random.default_rng(0), round(size / 3)
        draws = [rng.permutation(size)[:lost] for _ in range(DROPOUTS)]
        scores = self._score(_Block.without, draws, "Dropping genes")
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
        called = self._path.model.call(scores)
        changed = (called != patients.call[:, None]).mean(axis=0)
        about = ("dropout_calls_changed", "Share of calls that change", "", patients.n)
        yield Statistic(*about, *_spread(changed), note=note)

    def _score(
        self, change: Callable[[_Block, Positions], Floats], draws: Sequence[Positions], label: str
    ) -> Floats:
        """Give a column of scores for each draw that has a score for everyone."""
        step = max(BLOCK_CELLS // self._width, 1)
        slices = [slice(start, start + step) for start in range(0, self._patients.n, step)]
        prepared = ([_Block(leaf, self._genes, rows) for leaf in self._parts] for rows in slices)
        tasks = ((blocks, *draw) for blocks in prepared for draw in enumerate(draws))
        scores = np.empty((self._patients.n, len(draws)))
        for blocks, number, draw in track(tasks, len(slices) * len(draws), label):
            inputs = (change(block, draw) for block in blocks)
            scores[blocks[0].rows, number] = _rescore(self._path, inputs)
        return scores.compress(np.isfinite(scores).all(axis=0), axis=1)

    def _performance(self, scores: Floats) -> Floats:
        return performance(self._patients.direction * scores, self._patients.outcome)


def _rescore(path: ScoringPath, inputs: Iterator[Floats]) -> Floats:
    """Score without QC, from each leaf's inputs in the order of `measured_leaves`."""
    if not path.components:
        return path.model.score_inputs(next(inputs))
    return path.model.score(np.column_stack([_rescore(part, inputs) for part in path.components]))


def _spread(values: Floats) -> tuple[float, float, float]:
    median, low, high = np.quantile(values, [0.5, 0.025, 0.975])
    return median, low, high
