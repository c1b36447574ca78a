"""A co-expression network: each of some hundreds of genes, predicted from its partners.

In a real sample the predictions agree with the values. With ids shifted against the values, or in
noise, they do not, even where every gene's level looks ordinary. And a single gene that failed
stands out from its prediction long before it leaves the reference's range.

The "heavy" features are those with the largest weights in the signature. They come first in the
network, and only they are compared with their predictions one by one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from concord_contracts.cohort import Floats, Positions
from concord_contracts.data import Data
from concord_registry.signatures.qc.statistics import evenly_spaced, median
from concord_stats.scaling import moments, standardise
from concord_stats.sums import ordered_sum

# The network has the heaviest features, and this many pairs of strongly correlated genes.
PAIRS = 150
# Each gene is predicted from this many others.
PARTNERS = 16
# These bound the genes and samples that training searches for pairs.
CANDIDATES, FEWEST_CANDIDATES, MOST_SAMPLES = 1500, 600, 600
# Z-scores are clipped here, so that no one gene decides a prediction or the agreement.
CLIP = 3
# To see whether a suspect value matters, it is moved to its prediction and this many SDs further.
BEYOND = 1


class Network(Data):
    """For each gene, the regression of its z-score on those of its partners."""

    genes: list[str] = Field(description="The heaviest features, then others")
    partners: list[list[int]] = Field(description="Positions in `genes`")
    weights: list[list[float]]
    least: float | None = Field(description="The least agreement that passes, if that is checked")
    errors: list[float] = Field(description="The SD of each heavy feature about its prediction")
    noise: float = Field(description="A usual sample's median absolute residual")
    tolerance: float = Field(description="A value more than this many such SDs away is suspect")


@dataclass(frozen=True)
class Comparison:
    """Some samples against their predictions.

    Attributes:
        residuals: Each gene's z-score less its prediction.
        noise: Each row's median absolute residual.
        agreement: log(sum|z + p| / sum|z - p|), with the z-scores z and predictions p taken about
            the row's median. It is near zero if the genes are unrelated, whatever their scale.
    """

    residuals: Floats
    noise: Floats
    agreement: Floats

    def standardised_residuals(self, errors: Floats, usual_noise: float) -> Floats:
        """Give the heaviest features' absolute residuals in SDs, scaled down for a noisy sample."""
        scale = errors * np.maximum(self.noise / usual_noise, 1)[:, None]
        scaled: Floats = np.abs(self.residuals[:, : len(errors)]) / scale
        return scaled

    def changes(self, errors: Floats) -> Floats:
        """Give the change of each heavy gene's z-score that would take it past its prediction."""
        residuals = self.residuals[:, : len(errors)]
        changes: Floats = -residuals - np.sign(residuals) * BEYOND * errors
        return changes


@dataclass(frozen=True)
class Regressions:
    """For each gene, its partners' positions and their regression coefficients."""

    partners: NDArray[np.intp]
    weights: Floats

    def compare(self, z: Floats) -> Comparison:
        """Predict each gene from its partners. `z` has each gene's z-score, or NaN."""
        z = z - median(z)[:, None]
        clipped = np.nan_to_num(np.clip(z, -CLIP, CLIP))
        predicted = np.zeros_like(z)
        for partner, weight in zip(self.partners.T, self.weights.T, strict=True):
            predicted += clipped.take(partner, axis=1) * weight
        predicted[np.isnan(z)] = 0
        together = ordered_sum(np.abs(clipped + predicted)) + 1e-300
        apart = ordered_sum(np.abs(clipped - predicted)) + 1e-300
        return Comparison(z - predicted, median(np.abs(z - predicted)), np.log(together / apart))


def candidates(x: Floats) -> Positions:
    """Choose genes to look among: the more variable half, thinned evenly to bound the cost."""
    low, high = np.quantile(x[evenly_spaced(len(x), MOST_SAMPLES)], [0.25, 0.75], axis=0)
    widest = np.argsort(low - high, kind="stable")[: max(x.shape[1] // 2, FEWEST_CANDIDATES)]
    chosen = np.sort(widest[(high > low)[widest]])
    return chosen[evenly_spaced(len(chosen), CANDIDATES)] if len(chosen) else chosen


def learn(x: Floats, heavy: int) -> tuple[Positions, Regressions]:
    """Choose the network's genes among the columns of `x`, and fit their regressions.

    The first `heavy` columns are always chosen. A gene's partners are those with which it has the
    greatest partial correlation, under a Ledoit-Wolf estimate of the covariance.
    """
    from sklearn.covariance import ledoit_wolf

    mean, sd = moments(x)
    z = (x[evenly_spaced(len(x), MOST_SAMPLES)] - mean) / np.where(sd > 0, sd, np.inf)
    z = np.clip(z - np.median(z, axis=1, keepdims=True), -CLIP, CLIP)
    columns = np.arange(z.shape[1])
    if len(columns) > heavy + 2 * PAIRS:
        columns = np.r_[:heavy, heavy + _strongest_pairs(z[:, heavy:])]
    covariance = ledoit_wolf(z[:, columns], assume_centered=True)[0]
    # A ridge keeps the matrix invertible when two genes are copies.
    covariance += 0.01 * np.eye(len(columns))
    precision = np.linalg.inv(covariance)
    partial = np.abs(precision) / np.sqrt(np.diag(precision))
    np.fill_diagonal(partial, -1)
    partners = np.argsort(-partial, axis=1, kind="stable")[:, : min(PARTNERS, len(columns) - 1)]
    among = covariance[partners[:, :, None], partners[:, None, :]]
    with_gene = np.take_along_axis(covariance, partners, axis=1)
    weights = np.linalg.solve(among, with_gene[..., None])[..., 0]
    return columns, Regressions(partners, weights.round(3))


def _strongest_pairs(z: Floats) -> Positions:
    """Take the most correlated pair of columns, then the next among the rest, and so on."""
    # Ranks are used, so that one outlying sample cannot make two genes seem correlated.
    unit = standardise(z.argsort(axis=0, kind="stable").argsort(axis=0).astype(float))
    strength = np.abs(unit.T @ unit)
    np.fill_diagonal(strength, -1)
    best, chosen = strength.max(axis=1), np.zeros(z.shape[1], dtype=bool)
    while chosen.sum() < 2 * PAIRS:
        first = best.argmax()
        free = np.where(chosen, -1, strength[first])
        if free.max() < best[first]:
            # Its best partner has been taken, so another gene may now lead.
            best[first] = free.max()
        else:
            pair = [first, free.argmax()]
            chosen[pair], best[pair] = True, -np.inf
    return np.flatnonzero(chosen)
