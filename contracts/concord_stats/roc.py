"""ROC analysis. A higher score always predicts a case; nothing is ever flipped."""

import numpy as np
from scipy.stats import rankdata

from concord_contracts.cohort import Flags, Floats


def auc(scores: Floats, cases: Flags) -> Floats:
    """Give the Mann-Whitney share, ties worth a half, for each column of scores."""
    m, n = cases.sum(), (~cases).sum()
    share: Floats = (rankdata(scores, axis=0)[cases].sum(axis=0) - m * (m + 1) / 2) / (m * n)
    return share


def delong_se(scores: Floats, cases: Flags) -> float:
    """Give the AUC's standard error (DeLong 1988). Each class needs two members."""
    ranks, variance = rankdata(scores), 0.0
    for members in (cases, ~cases):
        placements = (ranks[members] - rankdata(scores[members])) / (~members).sum()
        variance += placements.var(ddof=1) / members.sum()
    return float(np.sqrt(variance))


def roc_curve(scores: Floats, cases: Flags) -> tuple[Floats, Floats]:
    """Give the false and true positive rates, from (0, 0) to (1, 1). A tie is one sloping step."""
    cuts = np.r_[np.inf, np.unique(scores)[::-1]]
    false, true = (
        1 - np.searchsorted(np.sort(scores[members]), cuts) / members.sum()
        for members in (~cases, cases)
    )
    return false, true


def youden(scores: Floats, cases: Flags) -> float:
    """Give the midpoint between neighbouring scores that maximises sensitivity + specificity.

    Among ties, the best balanced wins, then the lowest. There must be two distinct scores.
    """
    distinct = np.unique(scores)
    m, n = int(cases.sum()), int((~cases).sum())
    # Both rates are scaled by m * n, so that they are integers and ties are exact.
    sensitivity = n * (m - np.searchsorted(np.sort(scores[cases]), distinct[1:]))
    specificity = m * np.searchsorted(np.sort(scores[~cases]), distinct[1:])
    best = np.lexsort((np.abs(sensitivity - specificity), -(sensitivity + specificity)))[0]
    below, above = distinct[best : best + 2]
    # Between adjacent floats the midpoint can round down onto the lower score.
    return float(max((below + above) / 2, np.nextafter(below, above)))
