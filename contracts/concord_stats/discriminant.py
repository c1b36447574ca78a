"""Two-class linear and quadratic discriminant analysis of standardised features.

Priors are the class shares, covariances are unbiased, and posteriors are plug-in, as in R's MASS.
Each function fits once for every row of `parts`, which flags the samples that train that fit.
"""

from typing import NamedTuple

import numpy as np

from concord_contracts.cohort import Flags, Floats

# Keeps a repeated feature, or one that is constant in a class, from making a covariance singular.
LEAST_VARIANCE = 1e-8


class Rules(NamedTuple):
    """The log-odds of a case, `intercept + linear . x + x' quadratic x`, for each part."""

    intercept: Floats
    linear: Floats
    quadratic: Floats | None = None

    def log_odds(self, x: Floats) -> Floats:
        """Give parts x samples. The last bits depend on the batch, so this is not for patients."""
        odds: Floats = self.intercept[:, None] + self.linear @ x.T
        return odds if self.quadratic is None else odds + np.vecdot(x @ self.quadratic, x)


class Centred(NamedTuple):
    """One class in each part: its size, its mean, and its residuals, with zero for other rows."""

    size: Floats
    mean: Floats
    residuals: Floats


def centre(x: Floats, members: Flags) -> Centred:
    size = members.sum(axis=1, dtype=float)
    mean = members @ x / size[:, None]
    return Centred(size, mean, (x - mean[:, None]) * members[..., None])


def lda(x: Floats, cases: Flags, parts: Flags) -> Rules:
    one, zero = centre(x, parts & cases), centre(x, parts & ~cases)
    precision, _ = _invert(one.residuals + zero.residuals, one.size + zero.size - 2)
    linear = np.vecdot(precision, (one.mean - zero.mean)[:, None])
    return Rules(np.log(one.size / zero.size) - np.vecdot(linear, one.mean + zero.mean) / 2, linear)


def qda(x: Floats, cases: Flags, parts: Flags) -> Rules:
    terms = []
    for size, mean, residuals in (centre(x, parts & cases), centre(x, parts & ~cases)):
        precision, log_determinant = _invert(residuals, size - 1)
        linear = np.vecdot(precision, mean[:, None])
        intercept = np.log(size) - (log_determinant + np.vecdot(linear, mean)) / 2
        terms.append((intercept, linear, -precision / 2))
    return Rules(*(one - zero for one, zero in zip(*terms, strict=True)))


def _invert(residuals: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Give each covariance's inverse and log determinant."""
    values, vectors = np.linalg.eigh(residuals.mT @ residuals / df[:, None, None])
    values = np.maximum(values, LEAST_VARIANCE)
    return vectors / values[:, None] @ vectors.mT, np.log(values).sum(axis=1)
