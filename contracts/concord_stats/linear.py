"""The scoring half of any method whose model is a weighted sum."""

from typing import Any

import numpy as np

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_contracts.errors import PluginError
from concord_contracts.method import State
from concord_stats.sums import ordered_dot

PROBED_AT_ONCE = 128


def linear_state(weights: Floats, intercept: float) -> State:
    return {"weights": weights.tolist(), "intercept": float(intercept)}


def logistic(log_odds: Floats) -> Floats:
    """Give probabilities without SciPy, which scoring must not import."""
    odds_against: Floats = np.exp(-log_odds.clip(-700, 700))
    return 1 / (1 + odds_against)


class Linear:
    """Gives a method on standardised input `score` and `adapt`, for a `linear_state`."""

    def score(self, state: State, x: Floats) -> Floats:
        return ordered_dot(x, np.asarray(state["weights"])) + float(state["intercept"])

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        # Standardised features are centred already, so the intercept stands.
        return state | {"weights": np.asarray(state["weights"])[kept].tolist()}


def sklearn_state(model: Any, x: Floats) -> State:
    """Give the `linear_state` of a scikit-learn model or pipeline that was fitted to `x`.

    The score is its `decision_function` (a logistic model's log-odds), else its `predict`. The
    weights are read off by moving one feature at a time, so any linear steps may come first:
    scalers, PCA, feature selection. A model that the state does not reproduce on `x` is refused.
    """
    centre, step = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    weights = np.empty(len(centre))
    for start in range(0, len(centre), PROBED_AT_ONCE):
        moved = np.arange(start, min(start + PROBED_AT_ONCE, len(centre)))
        probes = np.tile(centre, (len(moved) + 1, 1))
        probes[np.arange(len(moved)), moved] += step[moved]
        scores = _sklearn_scores(model, probes)
        weights[moved] = (scores[:-1] - scores[-1]) / step[moved]
    expected, base = _sklearn_scores(model, x), _sklearn_scores(model, centre[None])[0]
    # Rounding must not give weight to a feature that the model ignores.
    weights[np.abs(weights * step) <= 1e-14 * np.abs(expected).max()] = 0
    state = linear_state(weights, base - centre @ weights)
    if not np.abs(Linear().score(state, x) - expected).max() <= 1e-6 * np.ptp(expected):
        raise PluginError(
            f"This {type(model).__name__} is not a weighted sum of its features.",
            "Use linear steps alone, or write `score` for it.",
        )
    return state


def _sklearn_scores(model: Any, x: Floats) -> Floats:
    scores = np.asarray((getattr(model, "decision_function", None) or model.predict)(x), float)
    if scores.size != len(x):
        raise PluginError(
            f"This {type(model).__name__} gives {scores.size // len(x)} scores for each sample.",
            "Fit one outcome, or two classes.",
        )
    return scores.ravel()
