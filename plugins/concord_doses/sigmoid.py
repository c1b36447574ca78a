"""Fits four-parameter sigmoids by bounded least squares:

    inhibition(x) = low + (high - low) / (1 + 10^(slope (middle - x)))

where x is log10 dose. Every array has one row per curve. The curves are fitted together for speed,
but no curve's result depends on another.
"""

import numpy as np
from scipy.special import expit

from concord_contracts.cohort import Floats

# `low` is bounded above by this value and `high` below, so the curve always rises.
PLATEAU_SPLIT = 20.0
SLOPES = (0.2, 5.0)
# How far `middle` may lie outside the tested range, in log10 dose.
MIDDLE_MARGIN = 2.0
START_SLOPES = (0.5, 1.5, 4.0)
START_MIDDLES = 17
MOST_STEPS = 200
LN10 = np.log(10)


def inhibition(theta: Floats, x: Floats) -> Floats:
    """Evaluate the curves at `x`. Each row of `theta` is (low, high, middle, slope)."""
    low, high, middle, slope = theta.T[..., None]
    values: Floats = low + (high - low) * expit(LN10 * slope * (x - middle))
    return values


def limits(x: Floats, y: Floats, plateaus: bool) -> tuple[Floats, Floats]:
    """Return the parameters' bounds. Without `plateaus` the curve runs from 0 to 100."""
    top = np.maximum(y.max(axis=1), 100)
    low, high = ((-PLATEAU_SPLIT, PLATEAU_SPLIT), (PLATEAU_SPLIT, top))
    if not plateaus:
        low, high = (0, 0), (100, 100)
    middle = x[:, 0] - MIDDLE_MARGIN, x[:, -1] + MIDDLE_MARGIN
    lower, upper = (
        np.column_stack(np.broadcast_arrays(*ends))
        for ends in zip(low, high, middle, SLOPES, strict=True)
    )
    return lower, upper


def fit_sigmoids(x: Floats, y: Floats, weights: Floats, plateaus: bool) -> Floats:
    """Fit each curve from a shallow, a medium and a steep start, and keep the best.

    Args:
        x: Each curve's log10 doses, ascending.
        y: The mean inhibition at each dose.
        weights: The number of readings at each dose.
        plateaus: Fit `low` and `high`. Otherwise they are 0 and 100.

    Returns:
        A row of (low, high, middle, slope) for each curve.
    """
    problem = _Problem(x, y, weights, *limits(x, y, plateaus))
    fits = np.array([problem.descend(problem.start(slope)) for slope in START_SLOPES])
    return problem.best(fits)


class _Problem:
    """The data and the parameter bounds of a batch of curves."""

    def __init__(self, x: Floats, y: Floats, weights: Floats, lower: Floats, upper: Floats) -> None:
        self.x, self.y, self.weights, self.lower, self.upper = x, y, weights, lower, upper

    def loss(self, theta: Floats) -> Floats:
        squares: Floats = (self.weights * (inhibition(theta, self.x) - self.y) ** 2).sum(axis=1)
        return squares

    def best(self, tried: Floats) -> Floats:
        """Pick each curve's best parameters from `tried`, which is attempts by curves by 4."""
        winner = np.argmin([self.loss(theta) for theta in tried], axis=0)
        chosen: Floats = tried[winner, np.arange(len(winner))]
        return chosen

    def start(self, slope: float) -> Floats:
        """Find a start by a grid search on `middle`, with `low` zero and the best `high`."""
        tried = np.zeros((START_MIDDLES, len(self.x), 4))
        tried[..., 2] = np.linspace(self.lower[:, 2], self.upper[:, 2], START_MIDDLES)
        tried[..., 3] = slope
        rise = expit(LN10 * slope * (self.x - tried[..., 2:3]))
        tried[..., 1] = (self.weights * rise * self.y).sum(-1) / (self.weights * rise**2).sum(-1)
        return self.best(tried.clip(self.lower, self.upper))

    def descend(self, theta: Floats) -> Floats:
        """Take Levenberg-Marquardt steps on each curve until its loss stops changing."""
        damping, moving = np.full(len(theta), 0.01), np.arange(len(theta))
        for _ in range(MOST_STEPS):
            arrays = self.x, self.y, self.weights, self.lower, self.upper
            unsettled = _Problem(*(array[moving] for array in arrays))
            moved, before = (
                unsettled.step(theta[moving], damping[moving]),
                unsettled.loss(theta[moving]),
            )
            gain = before - unsettled.loss(moved)
            theta[moving[gain > 0]] = moved[gain > 0]
            damping[moving] = np.maximum(damping[moving] * np.where(gain > 0, 1 / 3, 4), 1e-9)
            moving = moving[np.abs(gain) > 1e-9 * before + 1e-14]
            if not len(moving):
                break
        return theta

    def step(self, theta: Floats, damping: Floats) -> Floats:
        low, high, middle, slope = theta.T[..., None]
        rise = expit(LN10 * slope * (self.x - middle))
        steepness = (high - low) * LN10 * rise * (1 - rise)
        jacobian = np.stack(
            [1 - rise, rise, -slope * steepness, (self.x - middle) * steepness], axis=1
        )
        weighted = jacobian * self.weights[:, None]
        downhill = (weighted * (self.y - inhibition(theta, self.x))[:, None]).sum(axis=-1)
        # A parameter that is at a bound, and would move past it, is held fixed for this step.
        free = np.where(downhill > 0, theta < self.upper, theta > self.lower)
        normal = weighted @ jacobian.mT * free[:, None] * free[..., None]
        normal += np.eye(4) * (damping[:, None, None] * (normal + 1e-3))
        change = np.linalg.solve(normal, (downhill * free)[..., None])[..., 0]
        return (theta + change).clip(self.lower, self.upper)
