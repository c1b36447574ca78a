"""Tests of every feature against one outcome. Each gives a t statistic and its two-sided p."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr
from scipy.stats import rankdata

from concord_contracts.cohort import Flags, Floats, Outcome
from concord_contracts.errors import FitError
from concord_stats.scaling import centred, standardise


class Association(NamedTuple):
    statistic: Floats
    p: Floats


def correlation(x: Floats, y: Floats) -> Floats:
    """Give Pearson's r between `y` and each column; zero where either is constant."""
    x = centred(x)
    spread = np.sqrt(np.einsum("i...,i...->...", x, x) * (len(y) - 1))
    r: Floats = np.clip(standardise(y) @ x / np.where(spread > 0, spread, np.inf), -1, 1)
    return r


def pearson(x: Floats, y: Floats) -> Association:
    r, df = correlation(x, y), len(y) - 2
    t = r * np.sqrt(df / np.maximum(1 - r**2, np.finfo(float).eps))
    return Association(t, 2 * stdtr(df, -np.abs(t)))


def spearman(x: Floats, y: Floats) -> Association:
    return pearson(rankdata(x, axis=0), rankdata(y))


def welch(upper: Floats, lower: Floats) -> Association:
    """Test `upper` minus `lower`. A feature that varies in neither group gets t = 0."""
    a, b = (group.var(axis=0, ddof=1) / len(group) for group in (upper, lower))
    varies = (np.ptp(upper, axis=0) > 0) | (np.ptp(lower, axis=0) > 0)
    a, b = np.where(varies, a, 1.0), np.where(varies, b, 1.0)
    t = np.where(varies, upper.mean(axis=0) - lower.mean(axis=0), 0.0) / np.sqrt(a + b)
    df = (a + b) ** 2 / (a**2 / (len(upper) - 1) + b**2 / (len(lower) - 1))
    return Association(t, 2 * stdtr(df, -np.abs(t)))


def classes(outcome: Outcome, extremes: float = 0.25, least: int = 3) -> tuple[Flags, Flags]:
    """Flag the sensitive and the resistant samples.

    Those of an activity are the outer `extremes` at each end, ties included.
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
