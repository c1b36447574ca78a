"""From scores to percentiles and calls."""

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_contracts.method import Thresholds


class Ranking:
    """A reference's score distribution."""

    def __init__(self, scores: Floats) -> None:
        self._scores, counts = np.unique(scores, return_counts=True)
        self._ranks = (np.cumsum(counts) - (counts + 1) / 2) / (len(scores) - 1)

    def percentile(self, scores: Floats) -> Floats:
        """Interpolate between the mid-ranks, which run from 0 to 1."""
        return np.interp(scores, self._scores, self._ranks, left=0, right=1)


def calls(thresholds: Thresholds, scores: Floats, percentiles: Floats) -> NDArray[np.object_]:
    """A value at or above a cut takes the upper call."""
    values = scores if thresholds.scale == "score" else percentiles
    labels = np.array(thresholds.calls, dtype=object)
    return labels[np.searchsorted(thresholds.cuts, values, side="right")]
