"""A smoothing spline that never falls, with its penalty by generalised cross-validation."""

import numpy as np
from scipy.optimize import nnls

from concord_contracts.cohort import Floats
from concord_stats.splines import Smoother

PENALTIES = np.logspace(6, -3, 55)


class MonotoneSpline:
    """Fits curves that share their log doses `x`, and their `counts` of readings at each."""

    def __init__(self, x: Floats, counts: Floats, grid: Floats) -> None:
        self._smoother, self._counts = Smoother(x, counts), counts
        self._on_grid: Floats = self._smoother.basis(grid)
        self._spare = np.maximum(counts.sum() - self._smoother.df(PENALTIES), 1e-9)
        # Rising coefficients give a rising spline: a start of either sign, then steps upward.
        steps = np.tri(self._smoother.design.shape[1])
        self._steps = np.column_stack([-steps[:, 0], steps])

    def penalty(self, means: Floats, within: float) -> float:
        """Minimise RSS / (n - df)^2 of the free spline. `within` is the replicates' own RSS."""
        fitted = self._smoother.coefficients(means, PENALTIES) @ self._smoother.design.T
        squares = (fitted - means) ** 2 @ self._counts + within
        return float(PENALTIES[np.argmin(squares / self._spare**2)])

    def fit(self, means: Floats, penalty: float) -> Floats:
        """Give the curve on the grid."""
        root, roughness = np.sqrt(self._counts), self._smoother.roughness
        system = np.vstack([self._smoother.design * root[:, None], np.sqrt(penalty) * roughness])
        target = np.append(root * means, np.zeros(len(roughness)))
        steps, _ = nnls(system @ self._steps, target, maxiter=50 * len(self._steps))
        curve: Floats = self._on_grid @ (self._steps @ steps)
        return curve
