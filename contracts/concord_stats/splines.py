"""Cubic smoothing splines: least squares plus a penalty on the squared second derivative."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh

from concord_contracts.cohort import Floats

MOST_KNOTS = 50


class Smoother:
    """Splines through weighted points at the rising positions `x`, at any penalty.

    `basis` evaluates the B-splines, and |`roughness` @ coefficients|^2 is the penalised integral.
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
        shares, self._axes = eigh(fit, fit + self.roughness.T @ self.roughness)
        self._shares = shares.clip(0, 1)

    def df(self, penalties: Floats) -> Floats:
        """Give each penalty's effective degrees of freedom."""
        df: Floats = (self._shares * self._gains(penalties)).sum(axis=1)
        return df

    def coefficients(self, y: Floats, penalties: Floats) -> Floats:
        """Give a row of coefficients for each penalty."""
        rows: Floats = self._gains(penalties) * (self._weighted @ y @ self._axes) @ self._axes.T
        return rows

    def _gains(self, penalties: Floats) -> Floats:
        gains: Floats = 1 / (self._shares + np.outer(penalties, 1 - self._shares))
        return gains
