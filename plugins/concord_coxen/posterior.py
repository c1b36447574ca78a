"""The scoring half of `coxen-lda`: P = logistic((weights . (x - midpoint) + prior) / spread)."""

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.errors import FitError
from concord_contracts.method import State
from concord_stats.linear import logistic
from concord_stats.sums import ordered_dot


def log_odds(state: State, x: Floats) -> Floats:
    centred = x - np.asarray(state["midpoint"])
    return ordered_dot(centred, np.asarray(state["weights"])) + float(state["prior"])


def probability(state: State, x: Floats) -> Floats:
    return logistic(log_odds(state, x) / float(state["spread"] or 1))


def rescaled(state: State, reference: Floats) -> State:
    """Give the log-odds SD 1 on the reference. Raw posteriors saturate on tumours."""
    spread = float(log_odds(state, reference).std(ddof=1))
    if spread == 0:
        raise FitError(
            "The discriminant does not vary over the reference cohort.",
            "Use a reference that has more of the markers.",
        )
    return state | {"spread": spread}
