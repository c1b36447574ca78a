"""Bounded least squares for I(x) = low + (high - low) / (1 + 10^(slope (middle - x))).

x is log10 dose and I is percent inhibition. Every array has a row per curve, and all curves move
in step, but no curve's result depends on another.
"""

import numpy as np
from scipy.special import expit

from concord_contracts.cohort import Floats

# `low` stays under `high`, so the curve always rises.
PLATEAU_SPLIT = 20.0
SLOPES = (0.2, 5.0)
REACH = 2.0
START_SLOPES = (0.5, 1.5, 4.0)
START_MIDDLES = 17
MOST_STEPS = 200
LN10 = np.log(10)


def inhibition(theta: Floats, x: Floats) -> Floats:
    """Evaluate rows of (low, high, middle, slope)."""
    low, high, middle, slope = theta.T[..., None]
    values: Floats = low + (high - low) * expit(LN10 * slope * (x - middle))
    return values


def limits(x: Floats, y: Floats, plateaus: bool) -> tuple[Floats, Floats]:
    """Give the parameters' bounds. Without `plateaus` the curve runs from 0 to 100."""
    top = np.maximum(y.max(axis=1), 100)
    low, high = ((-PLATEAU_SPLIT, PLATEAU_SPLIT), (PLATEAU_SPLIT, top))
    if not plateaus:
        low, high = (0, 0), (100, 100)
    middle = x[:, 0] - REACH, x[:, -1] + REACH
    lower, upper = (
        np.column_stack(np.broadcast_arrays(*ends))
        for ends in zip(low, high, middle, SLOPES, strict=True)
    )
    return lower, upper


def fit_sigmoids(x: Floats, y: Floats, weights: Floats, plateaus: bool) -> Floats:
    """Give the best of the fits that start from a shallow, a middling and a steep curve."""
    problem = _Problem(x, y, weights, *limits(x, y, plateaus))
    fits = np.array([problem.descend(problem.start(slope)) for slope in START_SLOPES])
    return problem.best(fits)


class _Problem:
    def __init__(self, x: Floats, y: Floats, weights: Floats, lower: Floats, upper: Floats) -> None:
        self.x, self.y, self.weights, self.lower, self.upper = x, y, weights, lower, upper

    def loss(self, theta: Floats) -> Floats:
        squares: Floats = (self.weights * (inhibition(theta, self.x) - self.y) ** 2).sum(axis=1)
        return squares

    def best(self, tried: Floats) -> Floats:
        winner = np.argmin([self.loss(theta) for theta in tried], axis=0)
        chosen: Floats = tried[winner, np.arange(len(winner))]
        return chosen

    def start(self, slope: float) -> Floats:
        """Try middles across their range, each with the `high` that suits a `low` of zero."""
        tried = np.zeros((START_MIDDLES, len(self.x), 4))
        tried[..., 2] = np.linspace(self.lower[:, 2], self.upper[:, 2], START_MIDDLES)
        tried[..., 3] = slope
        rise = expit(LN10 * slope * (self.x - tried[..., 2:3]))
        tried[..., 1] = (self.weights * rise * self.y).sum(-1) / (self.weights * rise**2).sum(-1)
        return self.best(tried.clip(self.lower, self.upper))

    def descend(self, theta: Floats) -> Floats:
        """Take Levenberg-Marquardt steps, dropping each curve once it has settled."""
        damping, moving = np.full(len(theta), 0.01), np.arange(len(theta))
        for _ in range(MOST_STEPS):
            arrays = self.x, self.y, self.weights, self.lower, self.upper
            rest = _Problem(*(array[moving] for array in arrays))
            moved, before = rest.step(theta[moving], damping[moving]), rest.loss(theta[moving])
            gain = before - rest.loss(moved)
            theta[moving[gain > 0]] = moved[gain > 0]
            damping[moving] = np.maximum(damping[moving] * np.where(gain > 0, 1 / 3, 4), 1e-9)
            moving = moving[np.abs(gain) > 1e-9 * before + 1e-14]
            if not len(moving):
                break
        return theta

    def step(self, theta: Floats, damping: Floats) -> Floats:
        low, high, middle, slope = theta.T[..., None]
        rise = expit(LN10 * slope * (self.x - middle))
        bend = (high - low) * LN10 * rise * (1 - rise)
        jacobian = np.stack([1 - rise, rise, -slope * bend, (self.x - middle) * bend], axis=1)
        weighted = jacobian * self.weights[:, None]
        downhill = (weighted * (self.y - inhibition(theta, self.x))[:, None]).sum(axis=-1)
        # A parameter that presses against its bound sits this step out.
        free = np.where(downhill > 0, theta < self.upper, theta > self.lower)
        normal = weighted @ jacobian.mT * free[:, None] * free[..., None]
        normal += np.eye(4) * (damping[:, None, None] * (normal + 1e-3))
        change = np.linalg.solve(normal, (downhill * free)[..., None])[..., 0]
        return (theta + change).clip(self.lower, self.upper)
