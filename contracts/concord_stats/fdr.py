"""False discovery rates."""

import numpy as np
from scipy.stats import false_discovery_control

from concord_contracts.cohort import Floats


def fdr(p: Floats) -> Floats:
    """Adjust p-values by Benjamini and Hochberg. NaN stays NaN and does not count as a test."""
    tested = ~np.isnan(p)
    adjusted = np.full(p.shape, np.nan)
    adjusted[tested] = false_discovery_control(p[tested])
    return adjusted
