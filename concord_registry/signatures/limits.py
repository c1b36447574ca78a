"""Freezes the limits of sample QC from a reference cohort, out of fold."""

from itertools import chain

import numpy as np

from concord_contracts.cohort import Floats
from concord_registry.signatures.document import Limits, Quality, Structure
from concord_registry.signatures.quality import (
    FEW_VALUES,
    Inspector,
    distance,
    identical_share,
    levelled,
    slope,
    structure,
    watched,
)
from concord_stats.scaling import moments

MADS = 4
FEW_GENES = 50
# A signature's genes move together, so its most sensitive patients lie far out on them.
MODULE_STRETCH = 2
AXES = 20
STRUCTURE_SAMPLES, STRUCTURE_GENES = 40, 100
# Natural logs have 0.69 times the range of log2; no sample within this factor is refused.
SLOPE_FACTOR = 1.25
TRIAL_STEPS = (1, -1, 2, -2, 3, -3)
# A real file's neighbours are more alike than a trial's, so a narrow refusal does not count.
TRIAL_MARGIN = 0.25
ENOUGH_SHIFTS = 0.99


def freeze_quality(x: Floats, features: int) -> Quality:
    """Take the reference's measurements: `features` columns, then the sentinels."""
    mean, sd = moments(x)
    columns = watched(x.shape[1])
    spread = x.take(columns, axis=1)
    commonest = identical_share(spread)
    # Sparse data are over half zeros by nature, but a constant sample must still fail.
    sparse = np.quantile(commonest, 0.95) > 0.4
    sentinels = x[:, features:]
    quality = Quality(
        features=_limits(x[:, :features], MODULE_STRETCH if sentinels.size else 1),
        sentinels=_limits(sentinels) if sentinels.size else None,
        identical=min((1 + commonest.max()) / 2, 0.999) if sparse else 0.5,
        structure=_structure(spread),
        slope=_slope(spread, mean[columns], sd[columns]),
        standardised=bool(np.sqrt(np.mean(mean**2)) < np.median(sd)),
        shifts_caught=0,
    )
    return _tried_on_shifts(quality, x, features)


def _limits(x: Floats, stretch: float = 1) -> Limits:
    """The upper limit may grow by `stretch`, so far as that lets the reference pass."""
    n, width = x.shape
    mean, sd = moments(x)
    floor = np.median(sd) / 2

    def left_out(rows: Floats) -> Floats:
        """Hold each sample against the mean and SD of the others, in closed form."""
        offset = (rows - mean) * n / (n - 1)
        variance = np.maximum(sd**2 * (n - 1) - offset**2 * (n - 1) / n, 0) / (n - 2)
        return distance(offset / np.maximum(np.sqrt(variance), floor))

    logs = np.log(np.concatenate([left_out(x[i : i + 64]) for i in range(0, n, 64)]) + 1e-12)
    centre = np.median(logs)
    reach = MADS * max(1.4826 * np.median(np.abs(logs - centre)), 0.01)
    low, high = np.exp(centre - reach), np.exp(centre + reach)
    if width < FEW_GENES:
        # A few genes give a skewed distance, and by chance all may lie near their means.
        low = 0 if width < FEW_VALUES else min(low, np.exp(logs.min()) / 1.1)
        stretch = np.inf
    high = np.clip(np.exp(logs.max()) * 1.1, high, high * stretch)
    return Limits(low=low, typical=np.exp(centre), high=high)


def _slope(x: Floats, mean: Floats, sd: Floats) -> Limits | None:
    """This sees another log base where genes vary too widely for distance to, as in RNA-seq."""
    # Unless genes differ in level more than samples do, the slope is mostly noise.
    if len(mean) < STRUCTURE_GENES or mean.std() < np.median(sd):
        return None
    slopes = slope(x, mean)
    least, centre, most = np.quantile(slopes, [0.005, 0.5, 0.995])
    reach = MADS * 1.4826 * np.median(np.abs(slopes - centre))
    return Limits(
        low=min(centre - reach, centre / SLOPE_FACTOR, least - 0.03),
        typical=centre,
        high=max(centre + reach, centre * SLOPE_FACTOR, most + 0.03),
    )


def _structure(x: Floats) -> Structure | None:
    """This sees the shifts that distance cannot: in standardised data, or rows sorted by level."""
    if len(x) < STRUCTURE_SAMPLES or x.shape[1] < STRUCTURE_GENES:
        return None

    def learn(rows: Floats) -> tuple[Floats, Floats, Floats]:
        mean, sd = moments(rows)
        # Within a fold, most of a sparse reference's genes may be constant.
        sd = levelled(np.where(np.ptp(rows, axis=0) > 0, sd, x.std(axis=0)))
        return mean, sd, _axes((rows - mean) / sd)

    fold, real, shifted = np.arange(len(x)) % 5, [], []
    for k in range(5):
        mean, sd, axes = learn(x[fold != k])
        real += [*structure(x[fold == k] - mean, sd, axes)]
        shifted += [*structure(_shifted_by_level(x[fold == k], mean) - mean, sd, axes)]
    low, (centre, high) = np.quantile(real, 0.02), np.quantile(shifted, [0.5, 0.95])
    # Halfway between them, unless they are so close that this would refuse real samples.
    least = low - max((low - centre) / 2, high - centre)
    return Structure(axes=learn(x)[2].round(5).tolist(), least=least)


def _axes(z: Floats) -> Floats:
    if len(z) > z.shape[1]:
        return np.linalg.eigh(z.T @ z).eigenvectors[:, : -AXES - 1 : -1].T
    return np.linalg.svd(z, full_matrices=False).Vh[: min(AXES, len(z) // 4)]


def _shifted_by_level(x: Floats, mean: Floats, step: int = 1) -> Floats:
    """Shift the ids as in a file sorted by level, where a gene's neighbour has the same mean."""
    order = np.argsort(mean, kind="stable")
    neighbour = np.roll(order, step)[np.argsort(order)]
    shifted: Floats = mean + (x - mean).take(neighbour, axis=1)
    return shifted


def _tried_on_shifts(quality: Quality, x: Floats, features: int) -> Quality:
    """A later file's order is unknown, so try both an arbitrary one and the hardest."""
    (mean, sd), rows = moments(x), x[:200]
    wary = quality.structure and quality.structure.model_copy(
        update={"least": quality.structure.least - TRIAL_MARGIN * abs(quality.structure.least)}
    )
    inspector = Inspector(quality.model_copy(update={"structure": wary}), mean, sd, features)
    # Which neighbour a gene gets matters, so one trial could pass by luck.
    trials = chain([np.roll(rows, 1, 1)], (_shifted_by_level(rows, mean, s) for s in TRIAL_STEPS))
    caught = min(len(inspector.faults(trial)) for trial in trials) / len(rows)
    return quality.model_copy(update={"shifts_caught": caught})


def blind_spots(quality: Quality) -> list[str]:
    """Say what QC cannot see with this reference."""
    spots = []
    if quality.standardised:
        spots.append(
            "The reference arrived standardised or as log ratios, so QC cannot tell it from other "
            "such data. New samples must be scaled exactly as it was."
        )
    if quality.shifts_caught < ENOUGH_SHIFTS:
        spots.append(
            "QC can miss ids that are shifted against their values, above all in a file sorted by "
            f"expression level: a trial on the reference was sure of {quality.shifts_caught:.1%} "
            "of the shifted samples."
        )
    return spots
