"""Cubic smoothing splines: least squares plus a penalty on the squared second derivative."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh

from concord_contracts.cohort import Floats

MOST_KNOTS = 50


class Smoother:
    """Fits smoothing splines to weighted points at the ascending positions `x`, at any penalty.

    One eigendecomposition serves every penalty and every set of values at those positions.

    Attributes:
        basis: A function that evaluates the B-splines at any positions.
        design: The B-splines at `x`.
        roughness: A matrix R such that |R @ coefficients|^2 is proportional to the integral of the
            squared second derivative.
    """

    def __init__(self, x: Floats, weights: Floats) -> None:
        knots = x[np.linspace(0, len(x) - 1, min(len(x), MOST_KNOTS)).round().astype(int)]
        self.basis = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
        self.design: Floats = self.basis(x)
        # The second derivative is linear between knots, so two Gauss points are exact.
        half = np.diff(knots) / 2
        nodes = (knots[:-1] + half)[:, None] + np.outer(half, [-(3**-0.5), 3**-0.5])
        roughness = self.basis(nodes.ravel(), nu=2) * np.sqrt(half.repeat(2))[:, None]
        self._weighted = self.design.T * weights
        fit = self._weighted @ self.design
        # At this scale a penalty of 1 weighs the two terms alike, whatever the units.
        self.roughness: Floats = roughness * np.sqrt(np.trace(fit) / (roughness**2).sum())
        eigenvalues, self._eigenvectors = eigh(fit, fit + self.roughness.T @ self.roughness)
        self._eigenvalues = eigenvalues.clip(0, 1)

    def df(self, penalties: Floats) -> Floats:
        """Return each penalty's effective degrees of freedom."""
        df: Floats = (self._eigenvalues * self._gains(penalties)).sum(axis=1)
        return df

    def coefficients(self, y: Floats, penalties: Floats) -> Floats:
        """Fit the values `y`, and return a row of B-spline coefficients for each penalty."""
        rows: Floats = (
            self._gains(penalties)
            * (self._weighted @ y @ self._eigenvectors)
            @ self._eigenvectors.T
        )
        return rows

    def _gains(self, penalties: Floats) -> Floats:
        gains: Floats = 1 / (self._eigenvalues + np.outer(penalties, 1 - self._eigenvalues))
        return gains
