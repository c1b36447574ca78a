"""Ridge regression with an unpenalised intercept, for many penalties from one decomposition."""

from dataclasses import dataclass

import numpy as np

from concord_contracts.cohort import Floats

# Multiples of the features' total variance, from near interpolation to near a constant.
PENALTIES = np.logspace(-4, 3, 29)


@dataclass(frozen=True)
class Spectrum:
    """The eigenvectors (samples x rank) and eigenvalues of the centred samples' kernel."""

    vectors: Floats
    values: Floats

    @classmethod
    def of(cls, centred: Floats) -> "Spectrum":
        if len(centred) > centred.shape[1]:
            vectors, singular, _ = np.linalg.svd(centred, full_matrices=False)
            return cls(vectors, singular**2)
        values, vectors = np.linalg.eigh(centred @ centred.T)
        real = values > values[-1] * 1e-12
        return cls(vectors[:, real], values[real])

    @property
    def penalties(self) -> Floats:
        scaled: Floats = PENALTIES * self.values.sum() / (len(self.vectors) - 1)
        return scaled

    def left_out(self, y: Floats, penalties: Floats) -> Floats:
        """Give each sample's residual in a fit without it: (y - fitted) / (1 - leverage).

        There is a column for each penalty.
        """
        y, kept = y - y.mean(), self.values[:, None] / (self.values[:, None] + penalties)
        fitted = self.vectors @ (kept * (y @ self.vectors)[:, None])
        residuals: Floats = (y[:, None] - fitted) / (1 - 1 / len(y) - self.vectors**2 @ kept)
        return residuals

    def dual(self, y: Floats, penalty: float) -> Floats:
        """Give the samples' coefficients; the features' are `dual @ centred`."""
        dual: Floats = self.vectors @ ((y - y.mean()) @ self.vectors / (self.values + penalty))
        return dual
