"""The regression that suits an outcome: logistic, Cox with Efron's ties, or least squares."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2
from statsmodels.discrete.discrete_model import Logit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.regression.linear_model import OLS

from concord_contracts.cohort import Floats, Outcome
from concord_stats.scaling import moments

# Per SD of a term. Only a coefficient that is running off to infinity is this uncertain.
RUNAWAY_SE = 30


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
        return float(chi2.sf(np.maximum(gain, 0), len(self.p) - len(nested.p)))


def independent_columns(x: Floats) -> list[int]:
    """Give the columns that are neither constant nor determined by those before them."""
    kept: list[int] = []
    for column in np.flatnonzero(np.ptp(x, axis=0) > 0).tolist():
        trial = np.corrcoef(x[:, [*kept, column]], rowvar=False)
        if np.linalg.matrix_rank(np.atleast_2d(trial), tol=1e-9) > len(kept):
            kept.append(column)
    return kept


def regress(x: Floats, outcome: Outcome) -> Regression:
    """Fit the columns of `x`, which must be independent. Any intercept is added."""
    mean, sd = moments(x)
    z, terms = (x - mean) / sd, x.shape[1]
    # A fit that diverges is told by its standard errors, not by the warnings.
    with warnings.catch_warnings(record=True), np.errstate(all="ignore"):
        warnings.simplefilter("always")
        try:
            if outcome.event is not None:
                fit = PHReg(outcome.values, z, outcome.event, ties="efron").fit(maxiter=25)
            elif outcome.kind == "response":
                fit = Logit(outcome.values, np.c_[z, np.ones(len(z))]).fit(disp=0, maxiter=25)
            else:
                fit = OLS(outcome.values, np.c_[z, np.ones(len(z))]).fit()
            table = np.c_[fit.params, fit.conf_int(), fit.pvalues, fit.bse][:terms]
            likelihood = float(fit.llf)
        except (np.linalg.LinAlgError, TypeError, ValueError):
            # statsmodels raises each of these when the information matrix is singular.
            table, likelihood = np.full((terms, 5), np.nan), np.nan
    limit = np.inf if outcome.kind == "activity" else RUNAWAY_SE
    table[~((table[:, 4] > 0) & (table[:, 4] < limit))] = np.nan
    coefficient, low, high = table[:, :3].T / sd
    return Regression(coefficient, low, high, table[:, 3], likelihood)
