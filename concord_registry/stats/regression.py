"""The regression that suits an outcome: logistic, Cox with Efron's ties, or least squares.

The first two are solved here. The libraries' Cox models loop over the events in Python, and they
report divergence through warnings, which cannot be caught safely on several threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import stats
from scipy.special import expit

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_stats.scaling import moments

# Per SD of a term. Only a coefficient that is running off to infinity is this uncertain.
RUNAWAY_SE = 30
MOST_STEPS = 100
NEGLIGIBLE = 1e-10

Likelihood: TypeAlias = Callable[[Floats], tuple[float, Floats, Floats]]
"""From coefficients to the log likelihood, its gradient and the information matrix."""


@dataclass(frozen=True)
class Regression:
    """Coefficients with Wald 95% limits and p-values; NaN where there is no finite estimate."""

    coefficient: Floats
    low: Floats
    high: Floats
    p: Floats
    log_likelihood: float

    def p_against(self, nested: "Regression") -> float:
        """Give the likelihood-ratio test of the terms that `nested` lacks."""
        gain = 2 * (self.log_likelihood - nested.log_likelihood)
        return float(stats.chi2.sf(np.maximum(gain, 0), len(self.p) - len(nested.p)))


def independent_columns(x: Floats) -> list[int]:
    """Give the columns that are neither constant nor determined by those before them."""
    kept: list[int] = []
    for column in np.flatnonzero(np.ptp(x, axis=0) > 0).tolist():
        trial = np.corrcoef(x[:, [*kept, column]], rowvar=False)
        if np.linalg.matrix_rank(np.atleast_2d(trial), tol=1e-9) > len(kept):
            kept.append(column)
    return kept


@np.errstate(all="ignore")
def regress(x: Floats, outcome: Outcome, strata: Positions | None = None) -> Regression:
    """Fit the columns of `x`, which must be independent. Any intercept is added.

    In a Cox model, each of the `strata` has its own baseline hazard. Other models ignore them.
    """
    (mean, sd), (n, terms), y = moments(x), x.shape, outcome.values
    z = np.c_[(x - mean) / sd, np.ones(n)]
    if outcome.event is not None:
        strata = np.zeros(n, dtype=np.intp) if strata is None else strata
        cox = _stratified_cox(z[:, :terms], y, outcome.event, strata)
        beta, se, likelihood = _maximise(cox, terms)
    elif outcome.kind == "response":
        beta, se, likelihood = _maximise(_logistic(z, y), terms + 1)
    else:
        beta, se, likelihood = _least_squares(z, y)
    freedom = n - terms - 1 if outcome.kind == "activity" else np.inf
    beta, se = np.where(se > 0, [beta, se], np.nan)[:, :terms] / sd
    margin, p = stats.t.ppf(0.975, freedom) * se, 2 * stats.t.sf(np.abs(beta / se), freedom)
    return Regression(beta, beta - margin, beta + margin, p, likelihood)


def _least_squares(z: Floats, y: Floats) -> tuple[Floats, Floats, float]:
    inverse, (n, terms) = np.linalg.pinv(z), z.shape
    beta = inverse @ y
    squares = np.sum((y - z @ beta) ** 2)
    se = np.linalg.norm(inverse, axis=1) * np.sqrt(squares / (n - terms))
    return beta, se, float(-n / 2 * (np.log(2 * np.pi * squares / n) + 1))


def _maximise(likelihood: Likelihood, terms: int) -> tuple[Floats, Floats, float]:
    """Newton's method with step halving. A coefficient that diverges gets no standard error."""
    beta, step, best, settled = np.zeros(terms), np.zeros(terms), -np.inf, False
    for _ in range(MOST_STEPS):
        value, gradient, information = likelihood(beta + step)
        if not (np.isfinite(information).all() and value >= best - NEGLIGIBLE):
            step /= 2
            continue
        beta, best = beta + step, value
        # The small ridge keeps the matrix invertible when the data say nothing about a term.
        covariance = np.linalg.inv(information + NEGLIGIBLE * np.eye(terms))
        if settled:
            se = np.sqrt(np.diag(covariance))
            return beta, np.where(se < RUNAWAY_SE, se, np.nan), value
        step = covariance @ gradient
        settled = bool(step @ gradient < NEGLIGIBLE)
    return beta, np.full(terms, np.nan), np.nan


def _logistic(z: Floats, y: Floats) -> Likelihood:
    def at(beta: Floats) -> tuple[float, Floats, Floats]:
        eta = z @ beta
        p = expit(eta)
        return np.sum(y * eta - np.logaddexp(0, eta)), (y - p) @ z, z.T * (p * (1 - p)) @ z

    return at


def _stratified_cox(z: Floats, time: Floats, event: Floats, strata: Positions) -> Likelihood:
    """The sum of the strata's partial likelihoods. A stratum without an event adds nothing."""
    members = [strata == stratum for stratum in np.unique(strata[event == 1])]
    parts = [_cox(z[rows], time[rows], event[rows]) for rows in members]

    def at(beta: Floats) -> tuple[float, Floats, Floats]:
        values, gradients, information = zip(*(part(beta) for part in parts), strict=True)
        return sum(values), np.sum(gradients, axis=0), np.sum(information, axis=0)

    return at


def _cox(z: Floats, time: Floats, event: Floats) -> Likelihood:
    """Efron's partial likelihood.

    The k-th of d tied events, counted from 0, has a risk set that lacks k / d of each of them.
    """
    times, moment = np.unique(time, return_inverse=True)
    events = np.sort(moment[event == 1])
    gone = (np.arange(len(events)) - np.searchsorted(events, events)) / np.bincount(events)[events]

    def over_risk_sets(values: Floats) -> Floats:
        leaving, dying = np.bincount(moment, values), np.bincount(moment, values * event)
        sums: Floats = np.cumsum(leaving[::-1])[::-1][events] - gone * dying[events]
        return sums

    def at(beta: Floats) -> tuple[float, Floats, Floats]:
        eta = z @ beta
        hazard = np.exp(eta)
        totals = over_risk_sets(hazard)
        means = np.array([over_risk_sets(hazard * term) for term in z.T]) / totals
        jumps, missed = (np.bincount(events, share / totals, len(times)) for share in (1, gone))
        expected = hazard * (np.cumsum(jumps)[moment] - event * missed[moment])
        information = z.T * expected @ z - means @ means.T
        return event @ eta - np.log(totals).sum(), (event - expected) @ z, information

    return at
