"""`mipp` as the host sees it. Fitting is imported only when it is needed."""

from pathlib import Path
from typing import Any

import numpy as np

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_mipp.params import MippParams
from concord_stats.linear import logistic
from concord_stats.scaling import moments
from concord_stats.sums import ordered_dot, ordered_sum


def mean_posterior(models: list[State], z: Floats) -> Floats:
    """Average the models on standardised rows. A model has a term, or zero, for every column."""
    posteriors = []
    for model in models:
        log_odds = ordered_dot(z, np.asarray(model["linear"])) + model["intercept"]
        if model["quadratic"] is not None:
            log_odds += ordered_sum(z * ordered_dot(z[:, None], np.asarray(model["quadratic"])))
        posteriors.append(logistic(log_odds))
    return ordered_sum(np.stack(posteriors, axis=-1)) / len(models)


def scale_of(reference: Cohort) -> State:
    mean, sd = moments(reference.x)
    return {"mean": mean.tolist(), "sd": sd.tolist()}


class Mipp:
    """The mean posterior of the best few classifiers, each on a few genes.

    SAM and LPE need unscaled expression, so the state has its own copy of the reference's scale.
    """

    spec = Spec(
        name="mipp",
        summary="Few-gene classifiers chosen by misclassification-penalised posterior",
        meaning=Meaning(
            text="uncalibrated probability of sensitivity",
            higher="more sensitive",
            unit="probability",
        ),
        params=MippParams,
        training=("activity", "response"),
        input="raw",
    )

    def fit(self, cohorts: Cohorts, params: MippParams, seed: int) -> Fit:
        from concord_mipp.fitting import fit

        return fit(cohorts, params, seed)

    def score(self, state: State, x: Floats) -> Floats:
        return mean_posterior(state["models"], (x - state["mean"]) / np.asarray(state["sd"]))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Hold absent genes at their mean, as a blank is. A model that has lost them all goes."""
        models = [_reduced(model, kept) for model in state["models"]]
        alive = [model for model in models if any(model["linear"]) or np.any(model["quadratic"])]
        return scale_of(reference) | {"models": alive}

    def abridged(self, params: MippParams) -> MippParams:
        return params.model_copy(update={"nested_repeats": 0})

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        return {"splits": 3, "rounds": 1, "evaluations": 20, "nested_repeats": 1}


def _reduced(model: State, kept: Positions) -> State:
    square = model["quadratic"]
    return model | {
        "linear": np.asarray(model["linear"])[kept].tolist(),
        "quadratic": square and np.asarray(square)[np.ix_(kept, kept)].tolist(),
    }
