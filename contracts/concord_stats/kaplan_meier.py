"""Kaplan-Meier curves, with Greenwood's variance on the log scale, and the log-rank test."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from statsmodels.duration.survfunc import survdiff

from concord_contracts.cohort import Floats, Positions


@dataclass(frozen=True)
class KaplanMeier:
    """Steps that start at time 0. The interval is NaN where survival is 1 or 0."""

    time: Floats
    survival: Floats
    low: Floats
    high: Floats

    def step_at(self, time: Floats | float) -> Positions:
        return np.asarray(np.searchsorted(self.time, time, side="right") - 1)

    def median(self) -> tuple[float, float, float]:
        """Give the times at which the curve and its limits reach a half; NaN if they never do."""
        return self._half(self.survival), self._half(self.low), self._half(self.high)

    def _half(self, curve: Floats) -> float:
        reached, passed = self.time[curve <= 0.5 + 1e-9], self.time[curve < 0.5 - 1e-9]
        if not reached.size:
            return np.nan
        # A curve that rests at exactly a half has its median in the middle of that stretch.
        return float(reached[0] + (passed[0] if passed.size else self.time[-1])) / 2


def kaplan_meier(time: Floats, event: Floats) -> KaplanMeier:
    times, step, leaving = np.unique(time, return_inverse=True, return_counts=True)
    events, at_risk = np.bincount(step, event), np.cumsum(leaving[::-1])[::-1]
    survival = np.r_[1, np.cumprod(1 - events / at_risk)]
    variance = np.r_[0, np.cumsum(events / (at_risk * np.maximum(at_risk - events, 1)))]
    factor = np.where((survival > 0) & (survival < 1), np.exp(ndtri(0.975) * variance**0.5), np.nan)
    return KaplanMeier(
        np.r_[0, times], survival, survival / factor, np.minimum(survival * factor, 1)
    )


def outlived_an_event(time: Floats, event: Floats) -> bool:
    """Whether any two samples' outcomes can be ordered."""
    first = time[event == 1].min(initial=np.inf)
    return bool(np.any((time > first) | ((time == first) & (event == 0))))


def log_rank(time: Floats, event: Floats, groups: NDArray[np.object_]) -> tuple[float, int, float]:
    """Give chi-square, its degrees of freedom and p; 0, 0 and 1 if no groups can be compared."""
    # Those censored before the first event add nothing, and a group of only such has no variance.
    seen = time >= time[event == 1].min(initial=np.inf)
    freedom = len(set(groups[seen])) - 1
    if freedom < 1 or not outlived_an_event(time, event):
        return 0, 0, 1
    chi_square, p = survdiff(time[seen], event[seen], groups[seen].astype(str))
    return float(chi_square), freedom, float(p)
