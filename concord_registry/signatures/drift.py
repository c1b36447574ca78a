"""Checks on a run as a whole. They can hold a run, and never change a score.

They work on profiles: for each sample, its percentile and then its z-scores on up to `WATCHED`
genes, in half precision. A no-call's profile is blank. Runs store their profiles, so this layout
is part of the store's format.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_registry.signatures.path import Scored, ScoringPath
from concord_registry.signatures.qc.statistics import evenly_spaced, floored

Profiles = NDArray[np.float16]

WATCHED = 300
LARGEST_Z = 4.0
# Every run is tested several times, and a trial has hundreds of runs, so each test is strict.
STANDARD_ERRORS = 4.0
# A smaller shift is never drift, however many samples show it. Level and genes are in SDs.
LEAST_PERCENTILE, LEAST_LEVEL, LEAST_GENES = 0.1, 0.25, 0.4
# Nor is a smaller change of spread, as a factor on the SD.
LEAST_SPREAD = 1.12
POOLS = (20, 40, 80, 160, 320)
BASELINE_SAMPLES = 100
USUAL_NO_CALLS, LEAST_NO_CALLS, BY_CHANCE = 0.04, 0.2, 1e-3
FEWEST_TO_WARN = 20


class Hold(NamedTuple):
    """A reason to hold a run: a one-word `cause`, and a sentence for people.

    For drift, `pooled` is the number of earlier samples that were needed to show it.
    """

    cause: str
    text: str
    pooled: int = 0


def run_holds(path: ScoringPath, values: Floats) -> list[Hold]:
    """Give the reasons to hold a trial's first run, whose columns are `path.reads`.

    The list is empty if the run would be assigned. Subjects' identities are not checked here.
    """
    scored = path.score(values)
    run = profiles(path, values, scored)
    found = [self_standardised(values), many_no_calls(scored), drifted(path, run, run[:0])]
    return [hold for hold in found if hold]


def drift(path: ScoringPath, values: Floats, scored: Scored) -> str | None:
    """Give a warning about a batch that is scored outside a trial, if it needs one."""
    hold = self_standardised(values)
    if hold is None and len(values) >= FEWEST_TO_WARN:
        rows = evenly_spaced(len(values), POOLS[-1])
        run = profiles(path, values[rows], scored.take(rows))
        hold = drifted(path, run, run[:0])
    return hold and (
        f"{hold.text} The scores are unchanged. Ask the laboratory whether the assay or its "
        "processing differs from the reference's. Different patients alone need no remedy."
    )


def profiles(path: ScoringPath, values: Floats, scored: Scored) -> Profiles:
    """Give each sample's profile. A combination's genes are those of its first component."""
    while path.components:
        path, values = path.components[0], values.take(path.columns[0], axis=1)
    genes, called = evenly_spaced(len(path.mean), WATCHED), ~np.isnan(scored.score)
    z = (path.corrected(values[called])[:, genes] - path.mean[genes]) / floored(path.sd[genes])
    found = np.full((len(values), 1 + len(genes)), np.nan, dtype=np.float16)
    found[called] = np.column_stack([scored.percentile[called], z.clip(-LARGEST_Z, LARGEST_Z)])
    return found


def many_no_calls(scored: Scored) -> Hold | None:
    """Find a run in which more samples fail than chance explains. The rest are then suspect."""
    n, failed = len(scored.score), int(np.isnan(scored.score).sum())
    if not failed or failed < LEAST_NO_CALLS * n:
        return None
    # From 100 samples on, that share is far beyond chance.
    tail = (
        math.comb(n, k) * USUAL_NO_CALLS**k * (1 - USUAL_NO_CALLS) ** (n - k)
        for k in range(failed, n + 1)
    )
    if n < 100 and sum(tail) > BY_CHANCE:
        return None
    first = scored.reason[np.isnan(scored.score)][0]
    return Hold("no-calls", f"{failed} of {n} samples failed quality control. The first: {first}.")


def self_standardised(values: Floats) -> Hold | None:
    """Find a run in which each gene's mean or median is nearer zero than chance allows."""
    if (n := len(values)) < 2:
        return None
    x = values[:, evenly_spaced(values.shape[1], WATCHED)]
    x = x[~np.isnan(x).all(axis=1)]
    x = x[:, ~np.isnan(x).any(axis=0)]
    if not x.size:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        centres = np.abs([x.mean(axis=0), np.median(x, axis=0)])
        errors = x.std(axis=0, ddof=0) / math.sqrt(n)
    # Counts that are mostly zero have a median of zero, but no negative values.
    varying = (errors > 0) & (x.min(axis=0) < 0)
    if varying.sum() <= (errors > 0).sum() / 2:
        return None
    # Few genes can all lie near zero by chance, so they must lie nearer.
    limit = min(0.15, 1e-5 ** (2 / varying.sum()))
    if not (np.median(centres[:, varying] / errors[varying], axis=1) < limit).any():
        return None
    return Hold(
        "standardised",
        "Each gene is centred on zero across these samples, so they were standardised among "
        "themselves, and each one's result depends on the others.",
    )


def drifted(path: ScoringPath, run: Profiles, earlier: Profiles, released: int = 0) -> Hold | None:
    """Find a run that sits away from the baseline, alone or pooled with the latest samples.

    `earlier` are the profiles that the trial accepted, in order. The baseline is the reference,
    unless the first `released` of them are a drift that an approver released. Then it is those,
    made up to `BASELINE_SAMPLES` with the samples that followed.
    """
    size = max(released, BASELINE_SAMPLES) if released else 0
    new, baseline, recent = (
        _called(run),
        _called(earlier[:size]),
        _called(earlier[size:][-POOLS[-1] :]),
    )
    if not len(new):
        return None
    if len(baseline):
        present = np.maximum((~np.isnan(baseline)).sum(axis=0), 1)
        centre, known = np.nansum(baseline, axis=0) / present, len(baseline)
        name = "the trial's baseline"
    else:
        centre, known = np.r_[0.5, np.zeros(run.shape[1] - 1)], path.signature.reference.samples
        name = "the reference"
    spreads = _variances(np.concatenate([recent, new]), centre)
    usual = _usual_variance(path, baseline, centre)
    new, recent, baseline = (np.nan_to_num(part - centre) for part in (new, recent, baseline))
    noise = _Noise.of([new, recent, baseline])
    for pooled in sorted({0, *(min(max(pool - len(new), 0), len(recent)) for pool in POOLS)}):
        pool = np.concatenate([recent[len(recent) - pooled :], new])
        # The baseline's means are estimates too.
        chance = 1 / len(pool) + 1 / known
        how = _shift(pool.mean(axis=0), chance, noise, centre[0])
        if how := how or _rescaling(spreads / usual, len(pool), chance):
            who = f"With the {pooled} samples before it, this run" if pooled else "This run"
            return Hold("drift", f"{who} sits away from {name}: {how}.", pooled)
    return None


class _Noise(NamedTuple):
    """How samples vary: the variances of percentile and level, and the genes' RMS covariance."""

    freedom: int
    percentile: float
    level: float
    covariance: float

    @classmethod
    def of(cls, groups: list[Floats]) -> _Noise:
        parts = [group[-BASELINE_SAMPLES:] for group in groups if len(group)]
        rest = np.concatenate([part - part.mean(axis=0) for part in parts])
        if (freedom := len(rest) - len(parts)) < 2:
            return cls(0, 0.0, 1.0, 1.0)
        z = rest[:, 1:]
        products = (z @ z.T / z.shape[1])[np.triu_indices(len(z), 1)]
        # A few samples may by chance seem to share little, so assume that they share some.
        covariance = max(float(np.sqrt(np.mean(products**2))), 0.2, z.shape[1] ** -0.5)
        squares = [float(np.sum(column**2)) / freedom for column in (rest[:, 0], z.mean(axis=1))]
        return cls(freedom, squares[0], squares[1], covariance if freedom >= 4 else 1.0)


def _shift(mean: Floats, chance: float, noise: _Noise, usual: float) -> str | None:
    """Describe a mean deviation from the baseline, if it is both large and beyond chance.

    `chance` is the variance of that mean for a quantity whose own variance is 1.
    """
    level, squared = float(mean[1:].mean()), float(np.mean(mean[1:] ** 2))
    # A mean of z-scores has a variance of 1 at most. An estimate of it needs Student's t.
    variance = STANDARD_ERRORS**2
    if noise.freedom:
        # Only a trial's first few runs have a rough estimate, so they can afford a lower bar.
        errors = min(STANDARD_ERRORS, 2.5 + noise.freedom / 40)
        t_squared = noise.freedom * math.expm1(errors**2 / (noise.freedom - 0.5))
        variance = min(variance, t_squared * noise.level)
    if abs(level) > max(LEAST_LEVEL, math.sqrt(variance * chance)):
        return f"its genes are {abs(level):.2f} SD {'higher' if level > 0 else 'lower'} on average"
    # At worst, all that the genes share lies along one axis, and this is a chi-square on it.
    if squared - chance > max(LEAST_GENES**2, (STANDARD_ERRORS**2 - 1) * noise.covariance * chance):
        return f"its genes' means differ by {math.sqrt(squared - chance):.2f} SD"
    # Percentiles are uniform, with variance 1/12, in patients like the reference's.
    error = math.sqrt(max(noise.percentile, 1 / 12) * chance)
    if abs(mean[0]) > max(LEAST_PERCENTILE, STANDARD_ERRORS * error):
        return f"its mean percentile is {usual + mean[0]:.2f} against {usual:.2f}"
    return None


def _variances(found: Floats, centre: Floats) -> Floats:
    """Give each profile's mean squared deviation from the centre, over the genes that it has."""
    variances: Floats = np.nanmean((found - centre)[:, 1:] ** 2, axis=1)
    return np.maximum(variances, 1e-12)


def _usual_variance(path: ScoringPath, baseline: Floats, centre: Floats) -> float:
    """Give what `_variances` should average for new samples, about an estimated centre."""
    if (n := len(baseline)) > 1:
        return float(_variances(baseline, centre).mean()) * (n + 1) / (n - 1)
    while path.components:
        path = path.components[0]
    sd = path.sd[evenly_spaced(len(path.sd), WATCHED)]
    return float(np.mean((sd / floored(sd)) ** 2)) * (1 + n)


def _rescaling(ratios: Floats, count: int, chance: float) -> str | None:
    """Describe a change of spread in the last `count` samples, if large and beyond chance."""
    change = math.log(ratios[-count:].mean())
    # A few samples may by chance vary alike, so their logs are taken to have an SD of 0.3 at least.
    error = max(float(np.log(ratios).std()), 0.3) * math.sqrt(chance)
    if count < 5 or abs(change) <= max(2 * math.log(LEAST_SPREAD), STANDARD_ERRORS * error):
        return None
    return f"its genes vary {math.exp(change / 2):.2f} times as widely"


def _called(found: Profiles) -> Floats:
    return found[~np.isnan(found[:, 0])].astype(np.float64)
