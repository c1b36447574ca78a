"""The removal of each sample's offset and slope, written apart from the product's."""

import hashlib

import numpy as np


def middle_range(values):
    return np.ptp(np.quantile(values, [0.1, 0.9], method="midpoint"))


def undone(expression, reference=None):
    """Put each sample on the mean profile of `reference`, by default that of the samples."""
    reference = expression if reference is None else reference
    anchors = sorted(reference, key=lambda gene: hashlib.sha256(gene.encode()).digest())[:300]
    mean, sd = reference[anchors].mean().to_numpy(), reference[anchors].std().to_numpy()
    sd = np.maximum(sd, np.median(sd))
    centre = np.average(mean, weights=sd**-2)

    def undo(sample):
        values, levels = sample[anchors].to_numpy(), mean - centre
        scale = middle_range(values) / middle_range(mean)
        line, limit = np.array([scale, np.median(values - scale * levels)]), 4 * sd * scale
        clipped = np.clip(values - np.polyval(line, levels), -limit, limit)
        line += np.polyfit(levels, clipped, 1, w=1 / sd)
        residuals = values - np.polyval(line, levels)
        line += np.polyfit(levels, residuals * (np.abs(residuals) <= limit), 1, w=1 / sd)
        return centre + (sample - line[1]) / line[0]

    return expression.apply(undo, axis=1)
