"""Standardisation, with the SD's divisor n - 1."""

import numpy as np

from concord_contracts.cohort import Floats


def moments(x: Floats) -> tuple[Floats, Floats]:
    """Give each column's mean and SD."""
    x = np.ascontiguousarray(x)
    return x.mean(axis=0), x.std(axis=0, ddof=1)


def standardise(x: Floats) -> Floats:
    """Scale each column by its own statistics. A constant column becomes zero."""
    mean, sd = moments(x)
    return (x - mean) / np.where(np.ptp(x, axis=0) > 0, sd, np.inf)
