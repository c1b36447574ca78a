"""Two-group statistics that borrow variance across features: SAM and local pooled error (LPE).

Both take log expression that has not been standardised, and test the group `upper` minus the group
`lower`.
"""

import numpy as np

from concord_contracts.cohort import Floats, Positions
from concord_contracts.errors import FitError
from concord_stats.splines import Smoother

BINS = 100
SPLINE_DF = 10
FEWEST_PER_BIN = 10


def sam(upper: Floats, lower: Floats) -> Floats:
    """Return each feature's d = difference of means / (s + s0) (Tusher et al., PNAS 2001).

    s is the feature's pooled standard error, and s0 is a constant that damps small values of s.
    """
    m, n = len(upper), len(lower)
    pooled = (m * upper.var(axis=0) + n * lower.var(axis=0)) / (m + n - 2)
    varies = (np.ptp(upper, axis=0) > 0) | (np.ptp(lower, axis=0) > 0)
    s = np.sqrt(pooled * (1 / m + 1 / n)) * varies
    difference: Floats = upper.mean(axis=0) - lower.mean(axis=0)
    if not varies.any():
        return difference
    d: Floats = difference / (s + _fudge_factor(difference[varies], s[varies]))
    return d


def _fudge_factor(difference: Floats, s: Floats) -> float:
    """Choose s0: the percentile of `s` at which the spread of d depends least on `s`."""
    tried = np.quantile(s, np.linspace(0, 1, 21))
    d = difference / (s + np.append(0, tried[1:])[:, None])
    bins = _quantile_bins(s, min(BINS, max(len(s) // 5, 1)))
    groups = (d[:, bins == number] for number in np.unique(bins))
    mads = np.array([np.median(abs(g - np.median(g, axis=1)[:, None]), axis=1) for g in groups])
    variation = mads.std(axis=0) / np.maximum(mads.mean(axis=0), np.finfo(float).tiny)
    return float(tried[np.argmin(variation)])


def _quantile_bins(values: Floats, count: int) -> Positions:
    return np.searchsorted(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1]), values)


def lpe(upper: Floats, lower: Floats) -> Floats:
    """Return each feature's z for the difference of medians (Jain et al., Bioinformatics 2003)."""
    return lpe_z(upper, lower, local_variance(upper), local_variance(lower))


def lpe_z(upper: Floats, lower: Floats, upper_variance: Floats, lower_variance: Floats) -> Floats:
    """Return LPE's z, given each feature's variance in each group."""
    # A median has about pi / 2 times a mean's variance, but the median of two is their mean.
    inflation = 1.0 if len(upper) == len(lower) == 2 else 1.57
    error = np.sqrt(inflation * (upper_variance / len(upper) + lower_variance / len(lower)))
    z: Floats = (np.median(upper, axis=0) - np.median(lower, axis=0)) / error
    return z


def local_variance(group: Floats) -> Floats:
    """Estimate each feature's variance from the group's curve of variance against intensity.

    The curve is fitted twice. The first fit uses percentile bins, and sets the widths of the bins
    for the second.

    Raises:
        FitError: There are too few distinct values to fit the curve.
    """
    medians = np.median(group, axis=0)
    intensity, squares = _replicate_pairs(group)
    edges = np.quantile(intensity.repeat(2), np.linspace(0, 1, BINS + 1))
    first = _variance_curve(intensity, squares, edges, medians)
    return _variance_curve(intensity, squares, _adaptive_edges(medians, np.sqrt(first)), medians)


def _replicate_pairs(group: Floats) -> tuple[Floats, Floats]:
    """Pair each sample with the next two. Return the means, sorted, and the squared differences.

    With up to five samples, that is every pair. With more, it uses every sample without drawing
    pairs at random.
    """
    n = len(group)
    pairs = {tuple(sorted((i, (i + step) % n))) for i in range(n) for step in (1, 2) if step < n}
    a, b = group[np.array(sorted(pairs)).T]
    intensity = ((a + b) / 2).ravel()
    order = np.argsort(intensity)
    return intensity[order], ((a - b) ** 2).ravel()[order]


def _adaptive_edges(medians: Floats, sd: Floats) -> Floats:
    """Cut the sorted medians into bins one SD wide, of between 10 features and 1% of them."""
    order = np.argsort(medians, kind="stable")
    medians, sd = medians[order], sd[order]
    most, cuts = max(len(medians) // BINS, FEWEST_PER_BIN), [0]
    while (start := cuts[-1]) < len(medians) - 1:
        within = int(np.searchsorted(medians, medians[start] + sd[start])) - start
        cuts.append(min(start + min(max(within, FEWEST_PER_BIN), most), len(medians) - 1))
    return medians[cuts]


def _variance_curve(intensity: Floats, squares: Floats, edges: Floats, at: Floats) -> Floats:
    """Smooth the variances of the bins between `edges`, and evaluate the curve at `at`."""
    bounds = np.unique(np.searchsorted(intensity, edges, side="right"))
    starts, stops = bounds[:-1], bounds[1:]
    sums = np.add.reduceat(squares[: bounds[-1]], starts) if len(starts) else np.zeros(0)
    # Each pair counts in both orders, so the differences have a mean of zero.
    m = 2 * (stops - starts)
    variance = sums / (m - 1) * (m - 0.5) / (m - 1)
    centres = (intensity[(starts + stops - 1) // 2] + intensity[(starts + stops) // 2]) / 2
    variance, centres = variance[sums > 0], centres[sums > 0]
    if len(centres) <= SPLINE_DF:
        raise FitError(
            f"{len(at):,} features with these values are too few for LPE's variance curve.",
            "Use the `sam` or the `t` filter.",
        )
    # As in the LPE package, the variance may not fall towards the lowest intensities.
    variance[: np.argmax(variance)] = variance.max()
    smoother = Smoother(centres, np.ones(len(centres)))
    tried = np.logspace(12, -6, 721)
    penalty = np.interp([SPLINE_DF], smoother.df(tried), tried)
    curve = smoother.basis(at.clip(centres[0], centres[-1]))
    floored: Floats = np.maximum(curve @ smoother.coefficients(variance, penalty)[0], min(variance))
    return floored
