"""The scoring half of any method whose model is a weighted sum."""

import numpy as np

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_contracts.method import State
from concord_stats.sums import ordered_dot


def linear_state(weights: Floats, intercept: float) -> State:
    return {"weights": weights.tolist(), "intercept": float(intercept)}


class Linear:
    """Gives a method on standardised input `score` and `adapt`, for a `linear_state`."""

    def score(self, state: State, x: Floats) -> Floats:
        return ordered_dot(x, np.asarray(state["weights"])) + float(state["intercept"])

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        # Standardised features are centred already, so the intercept stands.
        return state | {"weights": np.asarray(state["weights"])[kept].tolist()}
