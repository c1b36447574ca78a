"""Sets the limits of QC rule 2 from a reference cohort. Only training runs this, so it may change.

Each limit is meant to refuse a stated small share of ordinary samples. Where a sample would
flatter a statistic that it helped to define, the statistic is computed without that sample.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_registry.signatures.card import heaviest
from concord_registry.signatures.correction import SLOPES, Baseline, LineFitter
from concord_registry.signatures.model import Ranking
from concord_registry.signatures.qc import network
from concord_registry.signatures.qc.network import Comparison, Network
from concord_registry.signatures.qc.rule import Limits
from concord_registry.signatures.qc.rule2 import DISTANCE_CLIP, Rule2Limits, Skew, tails
from concord_registry.signatures.qc.statistics import FEW_VALUES, distance, floored, identical_share
from concord_stats.scaling import moments

# The shares of ordinary samples that may lose their call: to each side of a limit, to the check of
# co-expression, and to suspect values at each cut.
FALSE_ALARMS = 0.001
AGREEMENT_FALSE_ALARMS = 0.0075
SUSPECT_FALSE_ALARMS = 0.005
FOLDS = 5
# This many of the heaviest features are compared with their predictions.
HEAVY = 50
# The floors of a prediction's SD, and of the residual in such SDs that makes a value suspect.
LEAST_ERROR, LEAST_TOLERANCE = 0.2, 3.5
# At most this many of the reference's values are rescored to choose the tolerance.
MOST_SUSPECTS = 256
# Natural logs have 0.69 times the range of log2. A slope within these is always undone.
USUAL_SLOPES = (0.8, 1.25)


@dataclass(frozen=True)
class FittedModel:
    """The model that QC protects. `score` takes features' values; `scores` are the reference's."""

    features: Sequence[str]
    weights: Mapping[str, float]
    score: Callable[[Floats], Floats]
    scores: Floats


def calibrate(
    raw: Cohort, cohort: Cohort, model: FittedModel, baseline: Baseline, corrected: bool
) -> Rule2Limits:
    """Freeze the limits.

    Args:
        raw: The reference, with every gene, as measured.
        cohort: The same after any correction.
        model: The fitted model.
        baseline: The reference's baseline.
        corrected: Whether samples' offsets and slopes are to be undone.
    """
    anchors = raw.select(baseline.genes)
    lines = LineFitter(baseline, anchors.features).fit(anchors.x)
    offset, slope = _limits(lines.offset), _limits(lines.slope)
    mean, sd = moments(anchors.x)
    if corrected:
        # An offset or slope that is undone does no harm, so the limits refuse only other scales.
        offset = _widened(offset, -mean.std(), mean.std())
        low, high = np.clip([slope.low, slope.high], *SLOPES)
        slope = _widened(Limits(low=low, typical=slope.typical, high=high), *USUAL_SLOPES)
    x = cohort.select(model.features).x
    standardised = bool(np.sqrt(np.mean(mean**2)) < np.median(sd))
    return Rule2Limits(
        standardised=standardised,
        baseline=baseline,
        corrected=corrected,
        identical=_most_identical(anchors.x),
        offset=offset,
        slope=slope if baseline.sloped else None,
        distance=_distance_limits(cohort.select(baseline.genes).x),
        network=_network(cohort, model),
        skew=_skew(cohort.select(baseline.genes).x) if standardised else None,
        least=x.min(axis=0).tolist(),
        greatest=x.max(axis=0).tolist(),
    )


def upper_tail(values: Floats, share: float) -> float:
    """Estimate the value that only `share` of such values exceed, even from a few of them.

    The largest values are taken to fall off exponentially. Their median sets the rate, so that one
    spoilt sample in a reference does not loosen its limits.
    """
    count = min(max(len(values) // 20, 8), len(values) // 2)
    start, *largest = np.sort(values)[-count - 1 :]
    scale = (np.median(largest) - start) / np.log(2)
    return float(start + scale * np.log(count / len(values) / share))


def _limits(values: Floats) -> Limits:
    """Give limits that allow for a long tail on either side, and for 3.5 robust SDs at least."""
    typical, share = float(np.median(values)), max(FALSE_ALARMS, 0.25 / len(values))
    reach = max(3.5 * 1.4826 * float(np.median(np.abs(values - typical))), 1e-6)
    return Limits(
        low=min(-upper_tail(-values, share), typical - reach),
        typical=typical,
        high=max(upper_tail(values, share), typical + reach),
    )


def _widened(limits: Limits, low: float, high: float) -> Limits:
    return Limits(low=min(limits.low, low), typical=limits.typical, high=max(limits.high, high))


def _most_identical(x: Floats) -> float:
    """Give the greatest share of a sample's values that may be identical."""
    shares = identical_share(x)
    # Sparse data are over half zeros by nature, but a constant sample must still fail.
    sparse = np.quantile(shares, 0.95) > 0.4
    return min((1 + float(shares.max())) / 2, 0.999) if sparse else 0.5


def _distance_limits(x: Floats) -> Limits:
    """Set limits from leave-one-out distances, which have a closed form."""
    n = len(x)
    mean, sd = moments(x)
    deviations = (x - mean) * n / (n - 1)
    variance = np.maximum(sd**2 * (n - 1) - deviations**2 * (n - 1) / n, 0) / (n - 2)
    z = deviations / np.maximum(np.sqrt(variance), np.median(sd) / 2)
    logs = _limits(np.log(distance(np.clip(z, -DISTANCE_CLIP, DISTANCE_CLIP)) + 1e-12))
    # A small reference's own samples lie nearer its mean than new ones do, and must pass too.
    own = np.median(distance((x - mean) / floored(sd)))
    # By chance, all of a few genes may lie near their means.
    low = min(np.exp(logs.low), 0.8 * own) if x.shape[1] >= FEW_VALUES else 0
    # A sample whose every z-score is clipped must fail.
    high = min(np.exp(logs.high), 0.8 * DISTANCE_CLIP)
    return Limits(low=low, typical=np.exp(logs.typical), high=high)


def _skew(x: Floats) -> Skew | None:
    """Weigh each gene by its skew, if that tells real samples from reversed ones."""
    mean, sd = moments(x)
    values = tails((x - mean) / floored(sd))
    n, total = len(x), values.sum(axis=0)
    variance = np.maximum(values.var(axis=0), 0.01) * x.shape[1]
    held_out = (values * (total - values) / (n - 1) / variance).sum(axis=1)
    # Reversing a sample negates its statistic, so zero lies midway between the two kinds.
    least = min(-upper_tail(-held_out, max(FALSE_ALARMS, 0.25 / n)), 0)
    if least < -np.median(held_out):
        return None
    return Skew(weights=(total / n / variance).tolist(), least=least)


def _network(cohort: Cohort, model: FittedModel) -> Network | None:
    """Learn the network on all samples, and its limits out of fold."""
    heavy = heaviest(model.weights)[:HEAVY]
    others = cohort.features[network.candidates(cohort.x)].difference(heavy, sort=False)
    pool = cohort.select([*heavy, *others])
    if len(pool.features) < 2:
        return None
    real, shifted = _out_of_fold(pool.x, len(heavy))
    errors = np.maximum(np.sqrt(np.mean(real.residuals**2, axis=0)), LEAST_ERROR)
    noise = max(float(np.median(real.noise)), 1e-6)
    columns, regressions = network.learn(pool.x, len(heavy))
    changes = real.changes(errors) * moments(pool.x[:, : len(heavy)])[1]
    return Network(
        genes=list(pool.features[columns]),
        partners=regressions.partners.tolist(),
        weights=regressions.weights.tolist(),
        least=_least_agreement(real.agreement, shifted),
        errors=errors.tolist(),
        noise=noise,
        tolerance=_tolerance(
            cohort, model, heavy, real.standardised_residuals(errors, noise), changes
        ),
    )


def _tolerance(
    cohort: Cohort, model: FittedModel, heavy: list[str], residuals: Floats, changes: Floats
) -> float:
    """Choose the standardised residual beyond which a value is suspect.

    The reference's values are made suspect in turn, largest residual first, until that would cost
    too many calls. A suspect value costs a call if a cut lies between the sample's percentiles with
    and without it. So the change of percentile is the chance of that, wherever the cut is.
    """
    order = np.argsort(-residuals, axis=None, kind="stable")[:MOST_SUSPECTS]
    order = order[residuals.flat[order] > LEAST_TOLERANCE]
    rows, genes = np.unravel_index(order, residuals.shape)
    if not len(rows):
        return LEAST_TOLERANCE
    features = cohort.select(model.features)
    changed = features.inputs[rows]
    columns = features.features.get_indexer(pd.Index(heavy))[genes]
    changed[np.arange(len(rows)), columns] += changes[rows, genes]
    ranking = Ranking(model.scores)
    moved = ranking.percentile(model.score(changed)) - ranking.percentile(model.scores[rows])
    cost = np.cumsum(np.nan_to_num(np.abs(moved), nan=1)) / len(residuals)
    affordable = cost <= SUSPECT_FALSE_ALARMS
    if affordable.all() and len(rows) < MOST_SUSPECTS:
        return LEAST_TOLERANCE
    return float(residuals.flat[order[min(affordable.sum(), len(order) - 1)]])


def _least_agreement(real: Floats, shifted: Floats) -> float | None:
    """Put the limit a third of the way from real samples to shifted ones, if they differ."""
    lowest = -upper_tail(-real, max(AGREEMENT_FALSE_ALARMS, 1 / len(real)))
    if lowest < np.median(shifted):
        # The check would cost ordinary samples their calls, and stop few spoilt ones.
        return None
    return lowest - max(lowest - upper_tail(shifted, FALSE_ALARMS), 0) / 3


def _out_of_fold(x: Floats, heavy: int) -> tuple[Comparison, Floats]:
    """Compare each sample with a network fitted without it, as it is and with its ids shifted.

    The shifts are the hardest to detect: each gene gets the value of the gene nearest in level.
    """
    fold = np.arange(len(x)) % FOLDS
    mean, sd = moments(x)
    shifted = []
    real = Comparison(np.empty((len(x), heavy)), np.empty(len(x)), np.empty(len(x)))
    by_level = np.argsort(mean, kind="stable")
    neighbours = [np.roll(by_level, step)[np.argsort(by_level)] for step in (1, -1)]
    for held in fold == np.arange(FOLDS)[:, None]:
        columns, regressions = network.learn(x[~held], heavy)
        deviations = x[held] - mean
        found = regressions.compare(deviations[:, columns] / sd[columns])
        real.residuals[held] = found.residuals[:, :heavy]
        real.noise[held], real.agreement[held] = found.noise, found.agreement
        shifted += [
            regressions.compare(deviations[:, source[columns]] / sd[columns]).agreement
            for source in neighbours
        ]
    return real, np.concatenate(shifted)
