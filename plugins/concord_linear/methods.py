"""The linear methods as the host sees them. Fitting is imported only when it is needed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_linear.params import ImportedParams, Link, RidgeParams
from concord_stats.linear import Linear, linear_state, logistic
from concord_stats.scaling import moments

LINKS: dict[Link, Callable[[Floats], Floats]] = {
    "identity": np.positive,
    "logistic": logistic,
    "exponential": np.exp,
}


class Ridge(Linear):
    """Minimises |y - b - Xw|^2 + penalty |w|^2 over every feature that the cohorts share."""

    spec = Spec(
        name="ridge",
        summary="Ridge regression on all shared genes, with the penalty chosen by leave-one-out",
        meaning=Meaning(text="predicted drug activity", higher="more sensitive"),
        params=RidgeParams,
        training=("activity", "response"),
    )
    rotatable = True

    def fit(self, cohorts: Cohorts, params: RidgeParams, seed: int) -> Fit:
        from concord_linear.ridge import fit

        return fit(cohorts, params)


class ImportedLinear:
    """link(intercept + sum of weight x value), with coefficients that were fitted elsewhere."""

    spec = Spec(
        name="imported-linear",
        summary="Locks a linear, logistic or Cox model from its table of coefficients",
        meaning=Meaning(text="the score that the study declares", higher="what it declares"),
        params=ImportedParams,
        input="raw",
    )

    def fit(self, cohorts: Cohorts, params: ImportedParams, seed: int) -> Fit:
        from concord_linear.imported import fit

        return fit(cohorts.reference, params)

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        from concord_linear.imported import example_params

        return example_params(planted, folder)

    def score(self, state: State, x: Floats) -> Floats:
        return LINKS[state["link"]](Linear().score(state, x))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Keep each feature's weight per SD, and the score of the reference's average sample."""
        old = {key: np.asarray(state[key]) for key in ("weights", "mean", "sd")}
        mean, sd = moments(reference.x)
        weights = (old["weights"] * old["sd"])[kept] / sd
        intercept = state["intercept"] + old["weights"] @ old["mean"] - weights @ mean
        return state | linear_state(weights, intercept) | {"mean": mean.tolist(), "sd": sd.tolist()}
