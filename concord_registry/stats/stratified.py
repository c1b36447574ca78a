"""The stratified log-rank and Cochran-Mantel-Haenszel tests of one arm against another.

Each array has a row for each trial and a column for each subject, so that a simulation tests its
thousands of trials with the code that tests a real one. A subject's `arm` is TREATED, CONTROL or
NEITHER, and `stratum` counts from 0.
"""

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Flags, Floats, Positions
from concord_stats.jit import kernel

TREATED, CONTROL, NEITHER = 1, 0, -1


def log_rank_z(time: Floats, event: Flags, arm: Positions, stratum: Positions) -> Floats:
    """Give each trial's z: the treated arm's excess of events over its standard error.

    It is NaN where no event happened while both arms were followed.
    """
    return _log_rank_z(np.argsort(time), time, event, arm, stratum, stratum.max() + 1)


@kernel()
def _log_rank_z(
    order: Positions, time: Floats, event: Flags, arm: Positions, stratum: Positions, strata: int
) -> Floats:
    z = np.empty(len(time))
    for trial in range(len(time)):
        rows, times, events = order[trial], time[trial], event[trial]
        arms, places = arm[trial], stratum[trial]
        at_risk, treated, tied = np.zeros(strata), np.zeros(strata), np.zeros(strata)
        excess = variance = 0.0
        # From the longest time down, equal times join the risk sets before their events count.
        end = len(rows)
        for start in range(len(rows) - 1, -1, -1):
            i = rows[start]
            if arms[i] != NEITHER:
                at_risk[places[i]] += 1
                treated[places[i]] += arms[i]
                tied[places[i]] += events[i]
                excess += events[i] * arms[i]
            if start > 0 and times[rows[start - 1]] == times[i]:
                continue
            for position in range(start, end):
                s = places[rows[position]]
                if tied[s] > 0:
                    n, d, share = at_risk[s], tied[s], treated[s] / at_risk[s]
                    excess -= d * share
                    variance += d * share * (1 - share) * (n - d) / max(n - 1, 1)
                    tied[s] = 0
            end = start
        z[trial] = excess / np.sqrt(variance) if variance > 0 else np.nan
    return z


def two_by_two(responded: Flags, arm: Positions, stratum: Positions) -> Floats:
    """Count each trial's strata.

    Returns:
        Four arrays of trials by strata: treated responders, treated others, control responders
        and control others.
    """
    trials, strata = len(arm), int(stratum.max()) + 1
    table = np.arange(trials)[:, None] * strata + stratum
    cell: NDArray[np.intp] = 4 * table + 2 * (arm == CONTROL) + ~responded
    counts = np.bincount(cell[arm != NEITHER], minlength=4 * trials * strata)
    return counts.reshape(trials, strata, 4).transpose(2, 0, 1).astype(float)


@np.errstate(invalid="ignore", divide="ignore")
def mantel_haenszel_z(counts: Floats) -> Floats:
    """Give each trial's z for the treated arm's excess of responses, with no continuity correction.

    It is NaN where no stratum has both arms and both outcomes.
    """
    a, b, c, d = counts
    n = np.maximum(a + b + c + d, 2)
    excess = (a * d - b * c) / n
    variance = (a + b) * (c + d) * (a + c) * (b + d) / (n**2 * (n - 1))
    z: Floats = excess.sum(axis=1) / np.sqrt(variance.sum(axis=1))
    return z


@np.errstate(invalid="ignore", divide="ignore")
def mantel_haenszel_log_odds_ratio(counts: Floats) -> tuple[Floats, Floats]:
    """Give each trial's common log odds ratio, and its Robins-Breslow-Greenland standard error."""
    a, b, c, d = counts
    n = np.maximum(a + b + c + d, 1)
    p, q, r, s = (a + d) / n, (b + c) / n, a * d / n, b * c / n
    above, below = r.sum(axis=1), s.sum(axis=1)
    variance = (
        (p * r).sum(axis=1) / above**2
        + (p * s + q * r).sum(axis=1) / (above * below)
        + (q * s).sum(axis=1) / below**2
    ) / 2
    return np.log(above / below), np.sqrt(variance)
