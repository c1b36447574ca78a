"""The paper's whole procedure: filter the genes, search them, and keep the best models."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from concord_contracts.cohort import Flags, Floats, Positions
from concord_contracts.method import State
from concord_mipp.classifiers import CLASSIFIERS
from concord_mipp.method import mean_posterior
from concord_mipp.params import MippParams
from concord_mipp.search import Model, find_models
from concord_stats.markers import welch
from concord_stats.moderated import lpe, sam

FEWEST_CANDIDATES = 10
FILTERS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "sam": sam,
    "lpe": lpe,
    "t": lambda upper, lower: welch(upper, lower).statistic,
}


@dataclass(frozen=True)
class Classes:
    """The samples of the two classes: unscaled for the filter, standardised for the models."""

    x: Floats
    z: Floats
    cases: Flags

    def take(self, rows: Flags) -> "Classes":
        return Classes(self.x[rows], self.z[rows], self.cases[rows])


@dataclass(frozen=True)
class Ensemble:
    """The `chosen` among the models `found`, as `states` over the columns `genes`.

    If no model passed `min_smipp`, the best one stands in, and `qualified` is false.
    """

    candidates: Positions
    found: list[Model]
    chosen: list[Model]
    qualified: bool
    genes: list[int]
    states: list[State]

    def predict(self, z: Floats) -> Floats:
        return mean_posterior(self.states, z[:, self.genes])


def preselect(x: Floats, cases: Flags, params: MippParams) -> Positions:
    """Give, in their own order, the columns in the top `share` of the absolute statistic."""
    strength = np.abs(FILTERS[params.filter](x[cases], x[~cases]))
    cut = np.quantile(strength, 1 - params.share)
    return np.flatnonzero(strength >= min(cut, np.sort(strength)[-FEWEST_CANDIDATES:][0]))


def build(data: Classes, params: MippParams, rng: np.random.Generator) -> Ensemble:
    candidates = preselect(data.x, data.cases, params)
    found = [
        replace(model, genes=tuple(candidates[list(model.genes)].tolist()))
        for model in find_models(data.z[:, candidates], data.cases, params, rng)
    ]
    passed = [model for model in found if model.smipp_5 > params.min_smipp]
    chosen = passed[: params.models] or found[:1]
    genes = list(dict.fromkeys(gene for model in chosen for gene in model.genes))
    states = [_refit(model, genes, data, params) for model in chosen]
    return Ensemble(candidates, found, chosen, bool(passed), genes, states)


def _refit(model: Model, genes: list[int], data: Classes, params: MippParams) -> State:
    """Fit a model on all the samples, and spread its terms over the ensemble's genes."""
    everyone = np.ones((1, len(data.cases)), dtype=bool)
    rules = CLASSIFIERS[params.classifier].fit(data.z[:, model.genes], data.cases, everyone)
    spread = np.equal.outer(model.genes, genes).astype(float)
    square = rules.quadratic
    return {
        "intercept": float(rules.intercept[0]),
        "linear": (rules.linear[0] @ spread).tolist(),
        "quadratic": None if square is None else (spread.T @ square[0] @ spread).tolist(),
    }
