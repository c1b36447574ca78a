"""Statistics for a continuous drug activity."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import kruskal, spearmanr
from statsmodels.stats.weightstats import DescrStatsW

from concord_contracts.cohort import Floats, Positions
from concord_registry.validation.patients import Patients, nobody
from concord_registry.validation.statistic import Statistic
from concord_stats.markers import correlation

RESAMPLES = 2000
FEWEST_RESAMPLED = 8


def activity_statistics(patients: Patients) -> Iterator[Statistic]:
    yield _spearman(patients)
    groups = {call: patients.observed.values[members] for call, members in patients.groups.items()}
    about = ("activity_by_call", "Kruskal-Wallis H between calls", "", patients.n)
    if patients.call_obstacle:
        yield Statistic(*about, note=patients.call_obstacle)
    else:
        test = kruskal(*(values for values in groups.values() if len(values)))
        yield Statistic(*about, float(test.statistic), p=float(test.pvalue))
    for call, values in groups.items():
        about = ("mean_activity", "Mean activity", call, len(values))
        if len(values) > 1:
            yield Statistic(*about, float(values.mean()), *DescrStatsW(values).tconfint_mean())
        elif len(values):
            yield Statistic(*about, float(values[0]), note="no interval: a single sample")
        else:
            yield Statistic(*about, note=nobody(call))


def _spearman(patients: Patients) -> Statistic:
    about = ("spearman", "Spearman correlation with sensitivity", "", patients.n)
    scores, activity = patients.benefit, patients.outcome.values
    if patients.obstacle or patients.n < 3 or np.ptp(scores) == 0:
        why = patients.obstacle or "it takes three samples, and scores that differ"
        return Statistic(*about, note=why)
    test = spearmanr(scores, activity)
    rho, p = float(test.statistic), float(test.pvalue)
    if patients.n < FEWEST_RESAMPLED:
        return Statistic(*about, rho, note=f"no interval or test under {FEWEST_RESAMPLED} samples")
    low, high = np.quantile(_resampled(scores, activity), [0.025, 0.975])
    return Statistic(*about, rho, low, high, p, f"percentile interval of {RESAMPLES} resamples")


def _resampled(scores: Floats, activity: Floats) -> list[Floats]:
    draws = np.random.default_rng(0).integers(len(scores), size=(len(scores), RESAMPLES)).T
    x, y = (np.unique(values, return_inverse=True)[1] for values in (scores, activity))
    return [correlation(_ranks(x[rows]), _ranks(y[rows])) for rows in draws]


def _ranks(levels: Positions) -> Floats:
    """Give mid-ranks by counting, which spares each resample a sort."""
    counts = np.bincount(levels)
    return (np.cumsum(counts) - (counts - 1) / 2)[levels]
