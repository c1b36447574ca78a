"""Compares two measurements of the same specimens, as in CLSI EP09."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from concord_contracts.cohort import Floats

Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval. An end that the data cannot give is NaN."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Differences:
    """The mean and SD of y - x, and the limits within which 95% of differences lie."""

    mean: Estimate
    sd: float
    limits: tuple[float, float]


def passing_bablok(x: Floats, y: Floats) -> tuple[Estimate, Estimate]:
    """Give the intercept and slope of y on x, which must rise together (Passing and Bablok, 1983).

    The slope is the median of the slopes between all pairs of points, shifted by the number below
    -1. Slopes are averaged as angles, so that swapping x and y gives the reciprocal.

    The intercept's interval comes from the slope's alone, and is far too narrow if the values lie
    on both sides of zero. It is then NaN.
    """
    n = len(x)
    first, second = np.triu_indices(n, 1)
    dx, dy = x[second] - x[first], y[second] - y[first]
    # The method leaves out slopes of -1. This also leaves out pairs of identical points.
    kept = dx + dy != 0
    with np.errstate(divide="ignore"):
        angles = np.sort(np.where(dx[kept] == 0, np.pi / 2, np.arctan(dy[kept] / dx[kept])))
    middle = (len(angles) - 1) / 2 + np.sum(angles < -np.pi / 4)
    reach = round(Z * np.sqrt(n * (n - 1) * (2 * n + 5) / 18)) / 2

    def slope_at(position: float) -> float:
        if not 0 <= position <= len(angles) - 1:
            return np.nan
        return float(np.tan(np.interp(position, np.arange(len(angles)), angles)))

    slope, low, high = (slope_at(middle + step) for step in (0, -reach, reach))
    intercept, *ends = (float(np.median(y - b * x)) for b in (slope, high, low))
    least, greatest = (np.nan, np.nan) if x.min() < 0 < x.max() else np.sort(ends)
    return Estimate(intercept, float(least), float(greatest)), Estimate(slope, low, high)


def bland_altman(x: Floats, y: Floats) -> Differences:
    """Summarise the differences y - x (Bland and Altman, 1986)."""
    n, mean, sd = len(x), float(np.mean(y - x)), float(np.std(y - x, ddof=1))
    reach = float(stats.t.ppf(0.975, n - 1) * sd / np.sqrt(n))
    limits = mean - 1.96 * sd, mean + 1.96 * sd
    return Differences(Estimate(mean, mean - reach, mean + reach), sd, limits)


def proportion(count: int, total: int) -> Estimate:
    """Give a share with its Wilson interval."""
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(low), float(high))
