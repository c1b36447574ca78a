"""`combination-independence`: a tumour resists a regimen only if it resists every drug.

If the drugs act independently, and p_i is the probability of sensitivity to drug i, then

    P(sensitive to the regimen) = 1 - product(1 - p_i)

From "Prediction of drug combination chemosensitivity in human bladder cancer" (Mol Cancer Ther
2007;6:578). Nothing is fitted: `fit` only checks the components and proposes a threshold.
"""

import numpy as np

from concord_contracts.cohort import Cohorts, Floats
from concord_contracts.errors import FitError
from concord_contracts.method import Fit, Meaning, Spec, State, Thresholds, Youden
from concord_contracts.params import Params

TWO_DRUGS = Thresholds(cuts=[0.75], calls=["resistant", "sensitive"])


class Independence:
    """1 - product(1 - p), over the components' probabilities of sensitivity."""

    spec = Spec(
        name="combination-independence",
        summary="Probability of sensitivity to any of several drugs that act independently",
        meaning=Meaning(
            text="uncalibrated probability of sensitivity to at least one of the drugs",
            higher="more sensitive",
            unit="probability",
        ),
        input="components",
    )

    def fit(self, cohorts: Cohorts, params: Params, seed: int) -> Fit:
        names = list(cohorts.reference.features)
        for name, meaning in zip(names, cohorts.components, strict=True):
            _check_probability(name, meaning)
        return Fit({}, names, dict.fromkeys(names, 1.0), self._threshold(cohorts))

    def score(self, state: State, x: Floats) -> Floats:
        # `cumprod` multiplies from left to right, so the result does not depend on the batch.
        return 1 - np.cumprod(1 - x, axis=1, dtype=np.float64)[:, -1]

    def _threshold(self, cohorts: Cohorts) -> Thresholds | Youden | None:
        """Propose a threshold, or return None if the study has to state one."""
        if cohorts.tuning is not None and cohorts.tuning.y.kind == "response":
            return Youden(scale="score")
        # The paper's 0.75 is the score of two drugs at 0.5 each. Four drugs reach it at 0.293 each,
        # so it is used for exactly two drugs, neither of which is itself a combination.
        two_drugs = len(cohorts.components) == 2 and self.spec.meaning not in cohorts.components
        return TWO_DRUGS if two_drugs else None


def _check_probability(name: str, meaning: Meaning) -> None:
    if meaning.unit != "probability":
        raise FitError(
            f"The independence model multiplies probabilities, and {name} gives a {meaning.unit} "
            f"({meaning.text}). Its percentile is a rank, not a probability either.",
            "Train it with a method that gives a probability, such as coxen-lda or mipp, or use "
            "combination-regression.",
        )
    if meaning.favourable != "high":
        raise FitError(
            f"The independence model takes probabilities of benefit, and {name} gives one of harm "
            f"({meaning}).",
            "Use a component whose higher scores are favourable.",
        )
