"""Combines the replicate wells of a qPCR assay into one Ct."""

import numpy as np

from concord_contracts.cohort import Flags, Floats
from concord_stats.sums import ordered_sum

DETECTION_LIMIT = 40.0
TOLERANCE = 0.5
# A well that amplified this many cycles before the limit holds too many copies for chance.
CLEARLY_DETECTED = 5.0


def combine_wells(wells: Floats, limit: float, tolerance: float) -> tuple[Floats, Flags]:
    """Average the wells along the last axis, leaving out strays. Their order changes no bit.

    A Ct beyond `limit` counts as the limit. A well is a stray if it lies more than `tolerance`
    cycles from the median. The result is NaN unless more than half of the wells remain, and also
    if undetected wells would outvote one that was clearly detected.

    Returns:
        The mean Cts, and whether a stray was left out of each.
    """
    ordered = np.sort(np.minimum(wells, limit), axis=-1)
    count = (~np.isnan(ordered)).sum(axis=-1)
    middle = np.stack([np.maximum(count - 1, 0) // 2, count // 2], axis=-1)
    median = ordered_sum(np.take_along_axis(ordered, middle, axis=-1)) / 2
    deviations = ordered - median[..., None]
    # The margin keeps rounding from deciding for a well that lies exactly at the tolerance.
    kept = np.abs(deviations) <= tolerance + 1e-9
    remaining = kept.sum(axis=-1)
    mean = median + ordered_sum(np.where(kept, deviations, 0)) / np.maximum(remaining, 1)
    outvoted = (median >= limit) & (ordered[..., 0] < limit - CLEARLY_DETECTED)
    agreed = (2 * remaining > count) & ~outvoted
    return np.where(agreed, mean, np.nan), agreed & (remaining < count)
