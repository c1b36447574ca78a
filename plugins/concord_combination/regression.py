"""`combination-regression` as the host sees it. Fitting is imported only when it is needed."""

from typing import Literal

import numpy as np
from pydantic import Field

from concord_combination.terms import design
from concord_contracts.cohort import Cohorts, Floats
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_contracts.params import Params
from concord_stats.sums import ordered_dot


class RegressionParams(Params):
    interactions: bool | None = Field(
        default=None, description="Add each pair's product; by default the half splits decide"
    )
    intercept: bool = Field(default=True, description="Fit an intercept")
    splits: int = Field(default=1000, ge=10, le=10_000, description="Random half splits")
    measures: Literal["potency", "synergy"] = Field(
        default="potency", description="What the combination's activity is, which names the calls"
    )


class Regression:
    """Least squares of a combination's measured activity on its components' scores."""

    spec = Spec(
        name="combination-regression",
        summary="Regression of a combination's measured activity on its drugs' scores",
        meaning=Meaning(text="predicted activity of the combination", higher="more sensitive"),
        params=RegressionParams,
        training=("activity",),
        input="components",
    )

    def fit(self, cohorts: Cohorts, params: RegressionParams, seed: int) -> Fit:
        from concord_combination.fitting import fit

        return fit(cohorts, params, seed)

    def score(self, state: State, x: Floats) -> Floats:
        return ordered_dot(design(x, state["terms"]), np.asarray(state["coefficients"]))
