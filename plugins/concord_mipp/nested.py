"""The honest estimate: the whole procedure, filter included, inside repeated outer folds."""

from dataclasses import dataclass

import numpy as np

from concord_contracts.cohort import Flags, Floats, Outcome
from concord_mipp.ensemble import Classes, build
from concord_mipp.params import MippParams
from concord_stats.resampling import folds, run_tasks
from concord_stats.roc import auc

CHANCE_ERRORS = 1.96


@dataclass(frozen=True)
class Nested:
    """Held-out `scores`, samples x repeats, and in how many folds no model passed `min_smipp`."""

    scores: Floats
    cases: Flags
    unqualified: int

    @property
    def auc(self) -> float:
        return float(auc(self.scores, self.cases).mean())

    @property
    def error(self) -> float:
        return float(((self.scores >= 0.5) != self.cases[:, None]).mean())

    @property
    def chance(self) -> float:
        """The upper 95% limit of the AUC of a random score, in classes of these sizes."""
        m, n = self.cases.sum(), (~self.cases).sum()
        return float(0.5 + CHANCE_ERRORS * np.sqrt((m + n + 1) / (12 * m * n)))


def nest(data: Classes, params: MippParams, seed: int) -> Nested:
    rng, outcome = np.random.default_rng(seed), Outcome("response", "", data.cases.astype(float))
    dealt = [folds(outcome, params.nested_folds, rng) for _ in range(params.nested_repeats)]
    held = [(repeat, fold == k) for repeat, fold in enumerate(dealt) for k in np.unique(fold)]
    parts = [rows for _, rows in held]
    results = run_tasks(_predict_fold, (data, params), parts, seed, "Nested estimate")
    scores = np.empty((len(data.cases), params.nested_repeats))
    for (repeat, rows), (predicted, _) in zip(held, results, strict=True):
        scores[rows, repeat] = predicted
    return Nested(scores, data.cases, sum(not qualified for _, qualified in results))


def _predict_fold(
    shared: tuple[Classes, MippParams], held: Flags, rng: np.random.Generator
) -> tuple[Floats, bool]:
    data, params = shared
    ensemble = build(data.take(~held), params, rng)
    return ensemble.predict(data.z[held]), ensemble.qualified
