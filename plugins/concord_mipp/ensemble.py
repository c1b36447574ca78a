"""The whole MiPP procedure, and its nested cross-validation.

The procedure filters the genes, searches them, and keeps the best models. The nested estimate
repeats all of that, the filter included, inside outer folds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from concord_contracts.cohort import Flags, Floats, Outcome, Positions
from concord_contracts.method import State
from concord_mipp.classifiers import CLASSIFIERS
from concord_mipp.model import MippParams, mean_posterior
from concord_mipp.search import Model, find_models
from concord_stats.markers import welch
from concord_stats.moderated import lpe, sam
from concord_stats.resampling import folds, run_tasks
from concord_stats.roc import auc

FEWEST_CANDIDATES = 10
FILTERS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "sam": sam,
    "lpe": lpe,
    "t": lambda upper, lower: welch(upper, lower).statistic,
}
Z_95 = 1.96


@dataclass(frozen=True)
class TrainingData:
    """The samples of the two classes.

    Attributes:
        x: Expression as it was given, for the filter.
        z: Standardised expression, for the classifiers.
        cases: A mask of the sensitive samples.
    """

    x: Floats
    z: Floats
    cases: Flags

    def take(self, rows: Flags) -> "TrainingData":
        return TrainingData(self.x[rows], self.z[rows], self.cases[rows])


@dataclass(frozen=True)
class Ensemble:
    """The result of one run of the procedure.

    Attributes:
        candidates: The columns that passed the filter.
        found: Every model that the searches found, the best first.
        chosen: The models that are averaged.
        qualified: Whether any model passed `min_smipp`. If none did, `chosen` holds the best one.
        genes: The columns that the chosen models use.
        states: The chosen models, refitted on all samples, with coefficients over `genes`.
    """

    candidates: Positions
    found: list[Model]
    chosen: list[Model]
    qualified: bool
    genes: list[int]
    states: list[State]

    def predict(self, z: Floats) -> Floats:
        """Return the probability of sensitivity for standardised samples that have every column."""
        return mean_posterior(self.states, z[:, self.genes])


def preselect(x: Floats, cases: Flags, params: MippParams) -> Positions:
    """Return the candidate columns, ascending: the top `share` by the filter, and at least ten."""
    statistic = np.abs(FILTERS[params.filter](x[cases], x[~cases]))
    cut = np.quantile(statistic, 1 - params.share)
    return np.flatnonzero(statistic >= min(cut, np.sort(statistic)[-FEWEST_CANDIDATES:][0]))


def build_ensemble(data: TrainingData, params: MippParams, rng: np.random.Generator) -> Ensemble:
    """Filter the genes, search them, and refit the best models on all the samples."""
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


def _refit(model: Model, genes: list[int], data: TrainingData, params: MippParams) -> State:
    """Fit a model on all the samples, with zeros for those of `genes` that it does not use."""
    all_samples = np.ones((1, len(data.cases)), dtype=bool)
    fitted = CLASSIFIERS[params.classifier].fit(data.z[:, model.genes], data.cases, all_samples)
    placement = np.equal.outer(model.genes, genes).astype(float)
    quadratic = fitted.quadratic
    return {
        "intercept": float(fitted.intercept[0]),
        "linear": (fitted.linear[0] @ placement).tolist(),
        "quadratic": None
        if quadratic is None
        else (placement.T @ quadratic[0] @ placement).tolist(),
    }


@dataclass(frozen=True)
class NestedEstimate:
    """The held-out predictions of the nested cross-validation.

    Attributes:
        scores: The predictions, as samples by repeats.
        cases: A mask of the sensitive samples.
        unqualified: The number of folds in which no model passed `min_smipp`.
    """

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
        return float(0.5 + Z_95 * np.sqrt((m + n + 1) / (12 * m * n)))


def nested_estimate(data: TrainingData, params: MippParams, seed: int) -> NestedEstimate:
    """Predict each sample with an ensemble that was built without it, once for each repeat."""
    rng = np.random.default_rng(seed)
    outcome = Outcome("response", "", data.cases.astype(float))
    assignments = [folds(outcome, params.nested_folds, rng) for _ in range(params.nested_repeats)]
    held = [(repeat, fold == k) for repeat, fold in enumerate(assignments) for k in np.unique(fold)]
    parts = [rows for _, rows in held]
    results = run_tasks(_predict_fold, (data, params), parts, seed, "Nested estimate")
    scores = np.empty((len(data.cases), params.nested_repeats))
    for (repeat, rows), (predicted, _) in zip(held, results, strict=True):
        scores[rows, repeat] = predicted
    return NestedEstimate(scores, data.cases, sum(not qualified for _, qualified in results))


def _predict_fold(
    shared: tuple[TrainingData, MippParams], held: Flags, rng: np.random.Generator
) -> tuple[Floats, bool]:
    data, params = shared
    ensemble = build_ensemble(data.take(~held), params, rng)
    return ensemble.predict(data.z[held]), ensemble.qualified
