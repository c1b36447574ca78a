"""`endorse` as the host sees it. Fitting and numba are imported only when they are needed.

The state has ssGSEA's `exponent`; `sets`, each a `name`, the positions of its `genes` among the
features and a Cox `coefficient`; and `centre`, the reference's mean log hazard.
"""

from pathlib import Path
from typing import Any

import numpy as np

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.errors import FitError
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_endorse.params import EndorseParams
from concord_stats.sums import ordered_dot


class Endorse:
    """The hazard ratio of a Cox model on single-sample gene set enrichment."""

    spec = Spec(
        name="endorse",
        summary="Cox model on the enrichment of a gene set chosen by repeated LASSO-Cox fits",
        meaning=Meaning(
            text="hazard ratio against the reference's mean",
            higher="a higher risk",
            favourable="low",
            unit="ratio",
        ),
        params=EndorseParams,
        training=("survival",),
        covariates=True,
    )

    def fit(self, cohorts: Cohorts, params: EndorseParams, seed: int) -> Fit:
        from concord_endorse.fitting import fit

        return fit(cohorts, params, seed)

    def score(self, state: State, x: Floats) -> Floats:
        return np.exp(_log_hazard(state, x) - float(state["centre"]))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        sets = [s | {"genes": np.flatnonzero(np.isin(kept, s["genes"]))} for s in state["sets"]]
        sets = [s | {"genes": s["genes"].tolist()} for s in sets if len(s["genes"])]
        if not sets or any(len(s["genes"]) == len(kept) for s in sets):
            raise FitError(
                "Enrichment ranks a gene set against other genes, and this source does not have "
                "both.",
                "Use a source that measures more of the signature's features.",
            )
        return centred(state | {"sets": sets}, reference.x)

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        return {"repeats": 1, "folds": 5, "inner_folds": 5}


def centred(state: State, reference: Floats) -> State:
    """Give the hazard ratio 1 to a sample with the reference's mean enrichment."""
    return state | {"centre": float(_log_hazard(state, reference).mean())}


def _log_hazard(state: State, x: Floats) -> Floats:
    from concord_endorse.ssgsea import enrichment

    scores = enrichment(x, [np.array(s["genes"]) for s in state["sets"]], state["exponent"])
    return ordered_dot(scores, np.array([s["coefficient"] for s in state["sets"]]))
