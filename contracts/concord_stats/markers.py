"""Tests of each feature's association with an outcome, and the split into two classes."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr
from scipy.stats import rankdata

from concord_contracts.cohort import Flags, Floats, Outcome
from concord_contracts.errors import FitError
from concord_stats.scaling import centred, standardise


class Association(NamedTuple):
    """Each feature's t statistic and two-sided p-value."""

    statistic: Floats
    p: Floats


def correlation(x: Floats, y: Floats) -> Floats:
    """Return Pearson's r between `y` and each column; zero where either is constant."""
    x = centred(x)
    spread = np.sqrt(np.einsum("i...,i...->...", x, x) * (len(y) - 1))
    r: Floats = np.clip(standardise(y) @ x / np.where(spread > 0, spread, np.inf), -1, 1)
    return r


def pearson(x: Floats, y: Floats) -> Association:
    """Test Pearson's correlation between `y` and each column of `x`."""
    r, df = correlation(x, y), len(y) - 2
    t = r * np.sqrt(df / np.maximum(1 - r**2, np.finfo(float).eps))
    return Association(t, 2 * stdtr(df, -np.abs(t)))


def spearman(x: Floats, y: Floats) -> Association:
    """Test Spearman's rank correlation between `y` and each column of `x`."""
    return pearson(rankdata(x, axis=0), rankdata(y))


def welch(upper: Floats, lower: Floats) -> Association:
    """Test each feature's mean in `upper` minus its mean in `lower`, by Welch's t-test.

    A feature that varies in neither group gets t = 0.
    """
    a, b = (group.var(axis=0, ddof=1) / len(group) for group in (upper, lower))
    varies = (np.ptp(upper, axis=0) > 0) | (np.ptp(lower, axis=0) > 0)
    a, b = np.where(varies, a, 1.0), np.where(varies, b, 1.0)
    t = np.where(varies, upper.mean(axis=0) - lower.mean(axis=0), 0.0) / np.sqrt(a + b)
    df = (a + b) ** 2 / (a**2 / (len(upper) - 1) + b**2 / (len(lower) - 1))
    return Association(t, 2 * stdtr(df, -np.abs(t)))


def classes(outcome: Outcome, extremes: float = 0.25, least: int = 3) -> tuple[Flags, Flags]:
    """Split samples into a sensitive and a resistant class.

    Args:
        outcome: A response, whose two values are the classes, or an activity.
        extremes: For an activity, the share of samples taken from each end. Ties are included.
        least: The smallest class allowed.

    Returns:
        A mask of the sensitive samples, and one of the resistant samples.

    Raises:
        FitError: The classes overlap, or one is too small.
    """
    y = outcome.values
    if outcome.kind == "response":
        sensitive, resistant = y == 1, y == 0
    else:
        low, high = np.quantile(y, [extremes, 1 - extremes])
        sensitive, resistant = y >= high, y <= low
    if (sensitive & resistant).any():
        raise FitError(
            f"So many samples share one value of '{outcome.label}' that its extremes overlap.",
            "Lower `extremes`, or choose an activity that varies more.",
        )
    if min(sensitive.sum(), resistant.sum()) < least:
        raise FitError(
            f"'{outcome.label}' gives {sensitive.sum()} sensitive and {resistant.sum()} resistant "
            f"samples, and each class needs {least}.",
            "Add samples, or for an activity raise `extremes`.",
        )
    return sensitive, resistant
