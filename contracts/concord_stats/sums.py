"""Sums whose bits do not depend on the batch.

BLAS, `einsum` and `sum` choose their order of addition by shape and memory layout, so a patient
at a threshold could change call with the batch. These always add from left to right.
"""

import numpy as np

from concord_contracts.cohort import Floats


def ordered_sum(x: Floats) -> Floats:
    """Add along the last axis."""
    if x.shape[-1] == 0:
        return np.zeros(x.shape[:-1])
    return np.cumsum(x, axis=-1)[..., -1].copy()


def ordered_dot(x: Floats, weights: Floats) -> Floats:
    """Compute `x @ weights` for a vector of weights."""
    return ordered_sum(x * weights)
