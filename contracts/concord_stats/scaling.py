"""Standardisation, with the SD's divisor n - 1."""

import numpy as np

from concord_contracts.cohort import Floats

BLOCK_CELLS = 1 << 18


def moments(x: Floats) -> tuple[Floats, Floats]:
    """Give each column's mean and SD. Their bits do not depend on the memory layout."""
    # Some columns at a time, since an SD takes a copy of what it is given.
    count = min(x.size // BLOCK_CELLS, x.shape[-1] // 64) if x.ndim == 2 else 0
    if count > 1:
        means, sds = zip(*map(_moments, np.array_split(x, count, axis=1)), strict=True)
        return np.concatenate(means), np.concatenate(sds)
    return _moments(x)


def _moments(x: Floats) -> tuple[Floats, Floats]:
    x = np.ascontiguousarray(x)
    return x.mean(axis=0), x.std(axis=0, ddof=1)


def standardise(x: Floats) -> Floats:
    """Scale each column by its own statistics. A constant column becomes zero."""
    mean, sd = moments(x)
    z: Floats = x - mean
    z /= np.where(np.ptp(x, axis=0) > 0, sd, np.inf)
    return z


def centred(x: Floats) -> Floats:
    """Take each column's mean off, so that a constant one is exactly zero."""
    # The mean of equal numbers may differ from them in the last bit.
    offsets: Floats = np.subtract(x, x[0], dtype=float, order="C")
    offsets -= offsets.mean(axis=0)
    return offsets
