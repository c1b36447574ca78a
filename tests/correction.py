"""The removal of each sample's offset and slope, written apart from the product's."""

import hashlib

import numpy as np


def undone(expression, reference=None):
    """Put each sample on the mean profile of `reference`, by default that of the samples."""
    reference = expression if reference is None else reference
    anchors = sorted(reference, key=lambda gene: hashlib.sha256(gene.encode()).digest())[:300]
    mean, sd = reference[anchors].mean().to_numpy(), reference[anchors].std().to_numpy()
    sd = np.maximum(sd, np.median(sd))
    centre = np.average(mean, weights=sd**-2)

    def undo(sample):
        values, levels = sample[anchors].to_numpy(), mean - centre
        line = np.array([1, centre + np.median(values - mean)])
        clipped = np.clip(values - np.polyval(line, levels), -4 * sd, 4 * sd)
        line += np.polyfit(levels, clipped, 1, w=1 / sd)
        residuals = values - np.polyval(line, levels)
        line += np.polyfit(levels, residuals * (np.abs(residuals) <= 4 * sd), 1, w=1 / sd)
        return centre + (sample - line[1]) / line[0]

    return expression.apply(undo, axis=1)
