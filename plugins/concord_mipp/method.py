"""`mipp`: classifiers chosen by their misclassification-penalised posterior (MiPP).

From "Prediction of drug combination chemosensitivity in human bladder cancer" (Mol Cancer Ther
2007;6:578). Over n samples, a classifier has

    MiPP = sum of P(the sample's true class) - number of samples misclassified

and sMiPP = MiPP / n, which runs from -1 to 1. The "5% sMiPP" is its 5th percentile over random
splits into a training and a test part. Fitting has three steps:

1. A two-group test picks the candidate genes (`ensemble.py`).
2. Forward searches add one gene at a time by cross-validated MiPP (`search.py`).
3. The models with the best 5% sMiPP are kept. The score is their mean posterior (`model.py`).

The paper's figures use samples that also chose the genes, so `fit.py` adds a nested estimate.
"""

from pathlib import Path
from typing import Any

import numpy as np

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_mipp.model import MippParams, mean_posterior, scale_of


class Mipp:
    """The mean posterior of the best few classifiers, each on a few genes.

    SAM and LPE need expression that is not standardised, so the method takes raw input and stores
    the reference's means and SDs itself.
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
        from concord_mipp.fit import fit

        return fit(cohorts, params, seed)

    def score(self, state: State, x: Floats) -> Floats:
        return mean_posterior(state["models"], (x - state["mean"]) / np.asarray(state["sd"]))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Fix absent genes at their mean, and drop any model that has lost all its genes."""
        models = [_keep_genes(model, kept) for model in state["models"]]
        remaining = [
            model for model in models if any(model["linear"]) or np.any(model["quadratic"])
        ]
        return scale_of(reference) | {"models": remaining}

    def abridged(self, params: MippParams) -> MippParams:
        return params.model_copy(update={"nested_repeats": 0})

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        return {"splits": 3, "rounds": 1, "evaluations": 20, "nested_repeats": 1}


def _keep_genes(model: State, kept: Positions) -> State:
    quadratic = model["quadratic"]
    return model | {
        "linear": np.asarray(model["linear"])[kept].tolist(),
        "quadratic": quadratic and np.asarray(quadratic)[np.ix_(kept, kept)].tolist(),
    }
