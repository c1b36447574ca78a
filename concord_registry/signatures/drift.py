"""Checks on a batch as a whole. They never change a score."""

import numpy as np

from concord_contracts.cohort import Floats
from concord_registry.signatures.path import Scored, ScoringPath

DRIFT_BATCH = 20


def drift(path: ScoringPath, values: Floats, scored: Scored) -> str | None:
    """Describe a batch whose called samples sit away from the reference as a whole."""
    called = np.flatnonzero(~np.isnan(scored.score))
    called = called[:: max(len(called) // 200, 1)]
    if (n := len(called)) < DRIFT_BATCH:
        return None
    leaf, values = path, values[called]
    while leaf.components:
        leaf, values = leaf.components[0], values.take(leaf.columns[0], axis=1)
    offsets = (leaf.corrected(values).mean(axis=0) - leaf.mean) / leaf.sd
    offsets = offsets[~np.isnan(offsets)]
    chance = 1 / n + 1 / leaf.signature.reference.samples
    squared = float(np.mean(offsets**2)) if len(offsets) else 0
    shift, centre = np.sqrt(max(squared - chance, 0)), scored.percentile[called].mean()
    # A percentile is uniform, with variance 1/12, in a batch like the reference.
    scores_moved = abs(centre - 0.5) > max(0.15, 4 * np.sqrt(chance / 12))
    if not scores_moved and not (shift > 0.4 and squared > 4 * chance):
        return None
    return (
        f"This batch sits away from the reference: its features by {shift:.2f} SD, and its "
        f"mean percentile is {centre:.2f} against 0.50. The scores are unchanged."
    )
