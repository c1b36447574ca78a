"""Finds how far a sample's uncertain features could move its result."""

from collections.abc import Callable

import numpy as np

from concord_contracts.cohort import Floats
from concord_registry.signatures.model import Predictor

# An uncertain feature is tried at this many values, as a score need not rise or fall all the way.
POINTS = 9
# This many cells are scored for one sample. If that is too few, features are tried at their ends
# alone; and if it is still too few, the weights' signs say which way they push.
TRIAL_CELLS = 1 << 16
# Weights say nothing of the direction between classes, so those get a larger allowance.
CLASS_TRIAL_CELLS = 1 << 22


def extreme_scores(
    model: Predictor, x: Floats, low: Floats, high: Floats, weights: Floats
) -> Floats:
    """Score one sample as it is, and with its uncertain features where they move the score most.

    Args:
        model: What scores.
        x: The sample's features.
        low: Each feature's least plausible value. That of a certain feature equals `high`.
        high: Each feature's greatest plausible value.
        weights: The features' weights.
    """
    cells = np.sum(low < high) * len(x)
    points = next((n for n in (POINTS, 2) if n * cells <= TRIAL_CELLS), 0)
    falling = weights < 0
    start, end = np.where(falling, high, low), np.where(falling, low, high)
    return _search(lambda rows: model.score(rows)[:, None], x, start, end, points).ravel()


def extreme_leads(model: Predictor, x: Floats, low: Floats, high: Floats) -> Floats:
    """Do as `extreme_scores`, for how far the sample's class is ahead of each other class.

    The result is NaN if there are too many uncertain features to try.
    """
    if POINTS * np.sum(low < high) * len(x) > CLASS_TRIAL_CELLS:
        return np.array([np.nan])
    called = int(model.outputs(x[None]).argmax())

    def leads(rows: Floats) -> Floats:
        scores = model.outputs(rows)
        return np.delete(scores[:, [called]] - scores, called, axis=1)

    return _search(leads, x, low, high, POINTS).ravel()


def _search(
    measure: Callable[[Floats], Floats], x: Floats, start: Floats, end: Floats, points: int
) -> Floats:
    """Try each feature alone, and then all together where each gave its least or greatest value.

    `measure` gives a column for each quantity. A feature that moves nothing alone, as under a
    floor, is taken to lower a quantity at `start` and to raise it at `end`.
    """
    columns = np.flatnonzero(np.abs(end - start) > 0)
    each = np.arange(len(columns))
    grid = np.linspace(start[columns], end[columns], points or 2)
    tried, chosen = [], grid
    if points and len(columns):
        trials = np.tile(x, (points, len(columns), 1))
        trials[:, each, columns] = grid
        tried.append(measure(trials.reshape(-1, len(x))))
        alone = tried[0].reshape(points, len(columns), -1)
        least, greatest = alone.argmin(axis=0), points - 1 - alone[::-1].argmax(axis=0)
        chosen = grid[np.hstack([least, greatest]).T, each]
    together = np.tile(x, (1 + len(chosen), 1))
    together[1:, columns] = chosen
    return np.concatenate([*tried, measure(together)])
