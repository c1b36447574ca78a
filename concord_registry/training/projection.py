"""Predicts how a reference cohort would measure on another assay, from specimens run on both.

For each gene, a straight line maps the old assay's values to the new assay's. It is fitted to the
same specimens on both, so it does not depend on which patients were chosen. docs/bridging.md gives
the reasons.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_registry.signatures.correction import Baseline, LineFitter, on_baseline
from concord_stats.scaling import moments, standardise

# A gene's correlation between the assays is raised to this, so that its logarithm is finite.
LEAST_CORRELATION = 0.01
# Noise that only the old assay has can account for this share of a gene's variance at most.
MOST_OLD_NOISE = 0.75


@dataclass(frozen=True)
class Projection:
    """The reference on the new assay.

    Attributes:
        cohort: The expected values, which set the means, SDs and score distribution.
        noisy: The same with the new assay's noise, which sets the QC limits.
    """

    cohort: Cohort
    noisy: Cohort


def project(
    reference: Cohort, old: Cohort, new: Cohort, anchors: Collection[str], correct: bool
) -> Projection:
    """Move `reference` to the new assay. `old` and `new` have its features, and the same samples.

    Only `old` may have blanks. With `correct`, each sample's offset and slope are undone first, as
    scoring will undo them.
    """
    raw, baseline = new, Baseline.of(new, anchors)
    if correct:
        old_baseline = Baseline.of(reference, anchors)
        reference, old = on_baseline(reference, old_baseline), on_baseline(old, old_baseline)
        new = on_baseline(new, baseline)
    x, y = old.x, np.where(np.isnan(old.x), np.nan, new.x)
    x_mean, y_mean = np.nanmean(x, axis=0), np.nanmean(y, axis=0)
    x, y = x - x_mean, y - y_mean
    slope = _slopes(x, y)

    mean, sd = moments(reference.x)
    new_mean = y_mean + slope * (mean - x_mean)
    # The new variance is the reference's, scaled by the slope, plus the extra noise in the pairs.
    carried = (slope * sd) ** 2
    added = np.nanvar(y, axis=0, ddof=1) - np.nanvar(slope * x, axis=0, ddof=1)
    new_sd = np.sqrt(carried + np.maximum(added, -MOST_OLD_NOISE * carried))

    # Each reference sample borrows its noise level from one pair, taking the pairs in turn.
    pairs = np.arange(len(reference.samples)) % len(x)
    noise = _noise(np.nan_to_num(y - slope * x), pairs)
    noisy = new_mean + new_sd * standardise(slope * reference.x + noise)
    if correct and baseline.sloped:
        lines = LineFitter(baseline, raw.features).fit(raw.x)
        noisy = lines.slope[pairs, None] * (noisy - lines.centre)
        noisy += lines.centre + lines.offset[pairs, None]
    expected = new_mean + new_sd * standardise(reference.x)
    return Projection(replace(reference, x=expected), replace(reference, x=noisy))


def _slopes(x: Floats, y: Floats) -> Floats:
    """Give each gene's ratio of SDs, shrunk towards that of all genes. Both inputs are centred.

    A gene that hardly varies among the pairs, as within one subtype, shows only the ratio of the
    assays' noise. Its correlation is then low, and it takes the common slope.
    """
    xx, yy, xy = (np.nansum(product, axis=0) for product in (x * x, y * y, x * y))
    own = np.log(yy / xx) / 2
    r = np.clip(xy / np.sqrt(xx * yy), LEAST_CORRELATION, 1)
    # The variance of a log slope has two parts: sampling error, and not knowing which assay has
    # the noise, which leaves the true slope between r and 1 / r times the estimate.
    error = (1 - r**2) / (len(x) - 2) + np.log(r) ** 2 / 3 + 1e-12
    # The variance of the true slopes, by DerSimonian and Laird's method.
    weights = 1 / error
    excess = np.sum(weights * (own - np.average(own, weights=weights)) ** 2) - (len(own) - 1)
    scale = weights.sum() - np.sum(weights**2) / weights.sum()
    between = excess / scale if excess > 0 and scale > 0 else 0
    common = np.average(own, weights=1 / (error + between))
    return np.asarray(np.exp(common + (own - common) * between / (error + between)))


def _noise(residuals: Floats, pairs: Positions) -> Floats:
    """Draw a row of noise for each of `pairs`, with that pair's offset and size.

    The residuals themselves are not reused, because the QC limits would overfit so few.
    """
    offset = residuals.mean(axis=1, keepdims=True)
    rest = residuals - offset
    sd = np.maximum(rest.std(axis=0, ddof=1), 1e-12)
    size = np.sqrt(np.mean((rest / sd) ** 2, axis=1, keepdims=True))
    draws = np.random.default_rng(0).normal(size=(len(pairs), len(sd)))
    noise: Floats = offset[pairs] + size[pairs] * sd * draws
    return noise
