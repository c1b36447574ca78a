"""The statistics that several QC rules share. Each row's value depends on that row alone."""

from collections.abc import Sequence

import numpy as np

from concord_contracts.cohort import Floats, Positions
from concord_stats.sums import ordered_sum

# With fewer values than this, ties and values near the mean often arise by chance.
FEW_VALUES = 10


def evenly_spaced(count: int, most: int = 1000) -> Positions:
    """Choose at most `most` of `count` positions, to bound the cost of a check."""
    return np.arange(min(count, most)) * count // max(min(count, most), 1)


def floored(sd: Floats) -> Floats:
    """Make each SD at least half the median SD, so that a nearly constant gene cannot dominate."""
    return np.maximum(sd, np.median(sd) / 2) if len(sd) else sd


def quantiles(x: Floats, shares: Sequence[float]) -> list[Floats]:
    """Give each row's quantiles over its present values, or NaN if it has none.

    A quantile that falls between two values is their midpoint.
    """
    ordered, rows = np.sort(x, axis=1), np.arange(len(x))
    last = np.maximum((~np.isnan(x)).sum(axis=1) - 1, 0)
    found = []
    for share in shares:
        below, above = np.floor(share * last).astype(int), np.ceil(share * last).astype(int)
        found.append((ordered[rows, below] + ordered[rows, above]) / 2)
    return found


def median(x: Floats) -> Floats:
    """Give the median of each row's present values, or NaN if it has none."""
    return quantiles(x, [0.5])[0]


def distance(z: Floats) -> Floats:
    """Give the root mean square of each row's present z-scores."""
    absent = np.isnan(z)
    present = np.maximum(z.shape[1] - absent.sum(axis=1), 1)
    rms: Floats = np.sqrt(ordered_sum(np.where(absent, 0, z * z)) / present)
    return rms


def identical_share(x: Floats) -> Floats:
    """Give the share of each row's present values that equal its commonest one."""
    # Single precision, so that averages of one constant still count as equal.
    values = np.sort(x.astype(np.float32), axis=1)
    # Sorting puts equal values side by side, so the longest run is the commonest value.
    position = np.arange(1, x.shape[1])
    run_start = np.maximum.accumulate(
        np.where(values[:, 1:] != values[:, :-1], position, 0), axis=1
    )
    longest = (position - run_start).max(axis=1, initial=0) + 1
    present = (~np.isnan(values)).sum(axis=1)
    # Ties are common among few values, so such a row gives 0 unless all its values are equal.
    has_ties = (longest > 1) & ((present >= FEW_VALUES) | (longest == present))
    return np.where(has_ties, longest / np.maximum(present, 1), 0.0)
