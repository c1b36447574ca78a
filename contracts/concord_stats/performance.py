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


def follow_up(outcome: Outcome) -> tuple[Floats, Floats]:
    """Give the times and the events of a survival outcome."""
    return outcome.values, np.asarray(outcome.event)


def c_index(scores: Floats, time: Floats, event: Floats) -> Floats:
    """Give Harrell's C for each column of scores; NaN if no pair of samples can be ordered.

    Someone censored at an event's time outlived it, and tied scores count a half.
    """
    order, events, outlived = _comparisons(time, event)
    if not outlived.any():
        return np.full(scores.shape[1:], np.nan)
    ranks = _ranks(scores[order])
    agreement = _signs(ranks, outlived, ranks[:, events]).sum(axis=1).reshape(scores.shape[1:])
    return np.where(np.isnan(scores).any(axis=0), np.nan, (agreement / outlived.sum() + 1) / 2)


def c_index_se(scores: Floats, time: Floats, event: Floats) -> float:
    """Give C's standard error by the infinitesimal jackknife, as R's `concordance` does."""
    order, events, outlived = _comparisons(time, event)
    ranks = _ranks(scores[order])
    # Each pair is counted at both its members: first at the one who outlived the other.
    pairs = len(events) - np.searchsorted(outlived, np.arange(len(scores)), side="right")
    agreement = -_signs(ranks[:, events[::-1]], pairs, ranks)[0]
    agreement[events] += _signs(ranks, outlived, ranks[:, events])[0]
    pairs[events] += outlived
    influence = (agreement - pairs * (agreement.sum() / pairs.sum())) / pairs.sum()
    return float(np.linalg.norm(influence))


def _comparisons(time: Floats, event: Floats) -> tuple[Positions, Positions, Positions]:
    """Put the longest lived first, and give each event's place and how many outlived it."""
    order = np.lexsort((event, -time))
    time, events = -time[order], np.flatnonzero(event[order])
    return order, events, events[np.searchsorted(time[events], time[events])]


def _ranks(scores: Floats) -> Positions:
    """Give a row for each column of scores."""
    return np.atleast_2d(rankdata(np.nan_to_num(scores.T), "dense", axis=-1)).astype(np.intp)


def _signs(pool: Positions, counts: Positions, asked: Positions) -> Positions:
    """Give sum(sign(pool[r, :counts[i]] - asked[r, i])) for each r and i, without visiting pairs.

    The first `count` places are one block for each bit of `count`, and a sorted block is searched.
    """
    width, span = pool.shape[1], max(pool.max(), asked.max()) + 1
    rows, total = np.arange(len(pool))[:, None] * width, np.zeros_like(asked)
    for bit in range(width.bit_length()):
        size, has = 1 << bit, np.flatnonzero(counts >> bit & 1)
        keys = np.sort((rows + np.arange(width) // size * size) * span + pool).ravel()
        start = rows + counts[has] // size * size - size
        sought = start * span + asked[:, has]
        below = np.searchsorted(keys, sought) - start
        above = start + size - np.searchsorted(keys, sought, side="right")
        total[:, has] += above - below
    return total


def performance(scores: Floats, outcome: Outcome) -> Floats:
    """Give the outcome's measure in `MEASURES`, for one vector of scores or for each column."""
    if outcome.event is not None:
        return c_index(scores, outcome.values, outcome.event)
    if outcome.kind == "response":
        return auc(scores, outcome.values == 1)
    return correlation(rankdata(scores, axis=0), rankdata(outcome.values))
