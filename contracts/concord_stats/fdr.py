"""False discovery rates."""

import numpy as np
from scipy.stats import false_discovery_control

from concord_contracts.cohort import Floats


def fdr(p: Floats) -> Floats:
    """Adjust p-values by the Benjamini-Hochberg method. NaN stays NaN and is not counted."""
    tested = ~np.isnan(p)
    adjusted = np.full(p.shape, np.nan)
    adjusted[tested] = false_discovery_control(p[tested])
    return adjusted
