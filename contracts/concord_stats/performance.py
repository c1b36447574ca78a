"""One figure of merit for each outcome kind. A higher score predicts a better outcome."""

import numpy as np
from scipy.stats import rankdata

from concord_contracts.cohort import Floats, Outcome, OutcomeKind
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
    agreement, pairs = np.zeros(scores.shape[1:]), 0
    for i in np.flatnonzero(event):
        later = (time > time[i]) | ((time == time[i]) & (event == 0))
        agreement += np.sign(scores[later] - scores[i]).sum(axis=0)
        pairs += int(later.sum())
    return (agreement / pairs + 1) / 2 if pairs else agreement + np.nan


def performance(scores: Floats, outcome: Outcome) -> Floats:
    """Give the outcome's measure in `MEASURES`, for one vector of scores or for each column."""
    if outcome.event is not None:
        return c_index(scores, outcome.values, outcome.event)
    if outcome.kind == "response":
        return auc(scores, outcome.values == 1)
    return correlation(rankdata(scores, axis=0), rankdata(outcome.values))
