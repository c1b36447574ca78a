"""One figure of merit for each outcome kind. A higher score predicts a better outcome."""

import numpy as np
from scipy.stats import rankdata

from concord_contracts.cohort import Floats, Outcome, OutcomeKind, Positions
from concord_stats.markers import correlation
from concord_stats.roc import auc

MEASURES: dict[OutcomeKind, str] = {
    "response": "auc",
    "activity": "spearman",
    "survival": "c_index",
}


def c_index(scores: Floats, time: Floats, event: Floats) -> Floats:
    """Give Harrell's C for each column of scores; NaN if no pair of samples can be ordered.

    Someone censored at an event's time outlived it, and tied scores count a half.
    """
    order, comparisons = _comparisons(time, event)
    scores = scores[order]
    agreement, pairs = np.zeros(scores.shape[1:]), 0
    for i, later in comparisons:
        agreement += np.sign(scores[later:] - scores[i]).sum(axis=0)
        pairs += len(scores) - later
    return (agreement / pairs + 1) / 2 if pairs else agreement + np.nan


def c_index_se(scores: Floats, time: Floats, event: Floats) -> float:
    """Give C's standard error by the infinitesimal jackknife, as R's `concordance` does."""
    order, comparisons = _comparisons(time, event)
    scores = scores[order]
    agreement, pairs = np.zeros(len(scores)), np.zeros(len(scores))
    for i, later in comparisons:
        signs = np.sign(scores[later:] - scores[i])
        agreement[later:] += signs
        agreement[i] += signs.sum()
        pairs[later:] += 1
        pairs[i] += len(signs)
    # Each pair is counted at both its members.
    influence = (agreement - pairs * agreement.sum() / pairs.sum()) / pairs.sum()
    return float(np.linalg.norm(influence))


def _comparisons(time: Floats, event: Floats) -> tuple[Positions, list[tuple[int, int]]]:
    """Order the samples, and give each event's place with that of the first who outlived it."""
    order = np.lexsort((event == 0, time))
    time, events = time[order], np.flatnonzero(event[order])
    last_tied = events[np.searchsorted(time[events], time[events], side="right") - 1]
    return order, list(zip(events.tolist(), (last_tied + 1).tolist(), strict=True))


def performance(scores: Floats, outcome: Outcome) -> Floats:
    """Give the outcome's measure in `MEASURES`, for one vector of scores or for each column."""
    if outcome.event is not None:
        return c_index(scores, outcome.values, outcome.event)
    if outcome.kind == "response":
        return auc(scores, outcome.values == 1)
    return correlation(rankdata(scores, axis=0), rankdata(outcome.values))
