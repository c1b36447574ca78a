"""Variance components of a nested design, balanced or not, by ANOVA as in CLSI EP05.

Mean squares are equated to their expectations (Henderson's method 1), and a negative component is
set to zero. Intervals are chi-squared, with Satterthwaite's degrees of freedom.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from concord_contracts.cohort import Floats, Positions
from concord_registry.stats.agreement import Estimate

REPEAT = "repeat"


@dataclass(frozen=True)
class Component:
    """One source of variation.

    Attributes:
        df: The degrees of freedom of its mean square.
        variance: What this source adds.
        sd: The SD from this source and all those nested in it.
        sd_df: The degrees of freedom of `sd`.
        weight: The share of `variance` that remains in the mean of all the values.
    """

    source: str
    df: int
    mean_square: float
    variance: float
    sd: Estimate
    sd_df: float
    weight: float


def variance_components(
    values: Floats, factors: pd.DataFrame, within: Positions | None = None
) -> list[Component]:
    """Split the variance of `values` among nested factors and the repeats within them.

    The outermost source comes first, so its `sd` is the total. A factor that never varies within
    the one before it is left out. If the last factor has no repeats, the two are one source. The
    list is empty if nothing was measured twice.

    Args:
        factors: Each value's level of each factor, outermost first.
        within: Each value's specimen, numbered from 0. Differences between specimens do not count.
    """
    names, levels = _nested(factors, np.zeros(len(values), np.intp) if within is None else within)
    if not names:
        return []
    sizes = np.array([np.bincount(level)[level] for level in levels])
    means = np.array([np.bincount(level, values)[level] for level in levels]) / sizes
    df = np.diff([level.max() + 1 for level in levels])
    squares = np.sum(np.diff(means, axis=0) ** 2, axis=1) / df
    # Row k, column j: how much of source j's variance is in the sum of level k's squared means.
    shares = np.array([np.minimum(sizes[1:] / size, 1).sum(axis=1) for size in sizes])
    expectations = np.diff(shares, axis=0) / df[:, None]
    inverse = np.linalg.inv(expectations)
    variances = np.maximum(inverse @ squares, 0)
    # These differ from `squares` only if a component was set to zero.
    fitted = expectations @ variances
    components = []
    for k, name in enumerate(names):
        terms = inverse[k:].sum(axis=0) * fitted
        total = float(variances[k:].sum())
        sd_df = float(total**2 / np.sum(terms**2 / df) if total else df[k:].sum())
        weight = float(sizes[k + 1].mean() / len(values))
        own = int(df[k]), float(squares[k]), float(variances[k])
        components.append(Component(name, *own, _sd(total, sd_df), sd_df, weight))
    return components


def _nested(factors: pd.DataFrame, top: Positions) -> tuple[list[str], list[Positions]]:
    """Nest the factors within the groups `top`, dropping any factor that splits no group.

    Returns:
        The names of the sources of variance, and each value's group number at every level, starting
        with `top`.
    """
    names: list[str] = []
    levels = [top]
    for name, column in factors.items():
        codes = pd.factorize(column)[0]
        groups = pd.factorize(levels[-1] * len(top) + codes)[0]
        if groups.max() > levels[-1].max():
            names.append(str(name))
            levels.append(groups)
    if levels[-1].max() + 1 < len(top):
        names.append(REPEAT)
        levels.append(np.arange(len(top)))
    elif names:
        names[-1] += f" and {REPEAT}"
    return names, levels


def _sd(variance: float, df: float) -> Estimate:
    low, high = np.sqrt(df * variance / stats.chi2.ppf([0.975, 0.025], df))
    return Estimate(float(np.sqrt(variance)), float(low), float(high))


def bartlett_p(totals: list[Component]) -> float:
    """Test whether several SDs are equal. Their own degrees of freedom allow for the nesting."""
    df, variances = np.array([(total.sd_df, total.sd.value**2) for total in totals]).T
    statistic = df @ np.log(np.average(variances, weights=df) / variances)
    correction = 1 + (np.sum(1 / df) - 1 / df.sum()) / (3 * (len(df) - 1))
    return float(stats.chi2.sf(statistic / correction, len(df) - 1))


def prediction_margin(components: list[Component], coverage: float) -> float:
    """Give how far from one specimen's mean a share `coverage` of its future results will lie."""
    total = components[0]
    of_mean = sum(component.variance * component.weight for component in components)
    t = stats.t.ppf((1 + coverage) / 2, total.sd_df)
    return float(t * np.sqrt(total.sd.value**2 + of_mean))


def change_chance(scores: Floats, cuts: Floats, total: Component) -> Floats:
    """Give the chance that a repeat lands across a cut from each observed score.

    Both results have an error, so their difference has the total SD times the root of 2.
    """
    edges = np.r_[-np.inf, cuts, np.inf]
    call = np.searchsorted(cuts, scores, side="right")
    spread = max(np.sqrt(2) * total.sd.value, 1e-150)
    below, above = (scores - edges[call]) / spread, (edges[call + 1] - scores) / spread
    return np.asarray(stats.t.sf(below, total.sd_df) + stats.t.sf(above, total.sd_df))


def change_margin(total: Component, chance: float) -> float:
    """Give the distance from a cut at which a repeat crosses it with this `chance`."""
    return float(stats.t.isf(chance, total.sd_df) * np.sqrt(2) * total.sd.value)
