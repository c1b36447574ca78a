"""A sample's offset and slope against a cohort's mean profile, and their removal.

Another amount of RNA, scanner gain or normalisation moves all of a sample's log values together.
That changes scores long before a limit could notice it, so QC rule 2 measures it and undoes it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.data import Data
from concord_contracts.method import Spec
from concord_registry.signatures.qc.statistics import median
from concord_stats.scaling import moments
from concord_stats.sums import ordered_sum

ANCHORS = 300
# A slope takes this many genes, whose levels must differ more than samples do.
FEWEST_FOR_SLOPE = 100
# A residual beyond this many SDs is an outlier, and must not tilt the line.
CLIP = 4
# A sample with a slope beyond these fails QC; the bounds only keep its values finite.
SLOPES = (0.5, 2.0)


class Baseline(Data):
    """The mean profile of a cohort's anchor genes, before any correction."""

    genes: list[str]
    mean: list[float]
    sd: list[float] = Field(description="Floored at their median")
    sloped: bool = Field(description="Whether the genes differ enough in level to give a slope")

    @staticmethod
    def of(cohort: Cohort, preferred: Collection[str] = ()) -> Baseline:
        """Choose anchors by a hash of their ids, which is blind to the data and to outcomes.

        The `preferred` genes come first. A bridge passes its parent's anchors, so that leakage
        checks can compare the samples of both.
        """
        varying, first = cohort.features[np.ptp(cohort.x, axis=0) > 0], set(preferred)
        genes = sorted(sorted(varying, key=lambda g: (g not in first, _hash(g)))[:ANCHORS])
        mean, sd = moments(cohort.select(genes).x)
        return Baseline(
            genes=genes,
            mean=mean.tolist(),
            sd=np.maximum(sd, np.median(sd)).tolist(),
            sloped=len(genes) >= FEWEST_FOR_SLOPE and bool(mean.std() > np.median(sd)),
        )


def _hash(gene: str) -> bytes:
    return hashlib.sha256(gene.encode()).digest()


@dataclass(frozen=True)
class Lines:
    """Each sample's values are about `centre + offset + slope * (baseline - centre)`."""

    centre: float
    offset: Floats
    slope: Floats

    def undo(self, x: Floats) -> Floats:
        """Put each row of `x` on the baseline's level and scale."""
        corrected: Floats = x - (self.centre + self.offset)[:, None]
        corrected /= np.clip(self.slope, *SLOPES)[:, None]
        corrected += self.centre
        return corrected


class LineFitter:
    """Regresses samples on a baseline. Their columns are the `genes` that it is given."""

    def __init__(self, baseline: Baseline, genes: pd.Index[str]) -> None:
        self.columns = genes.get_indexer(pd.Index(baseline.genes, dtype=object))
        self._mean, self._sd = np.array(baseline.mean), np.array(baseline.sd)
        self._weights, self._sloped = self._sd**-2, baseline.sloped
        self._centre = float(ordered_sum(self._weights * self._mean) / ordered_sum(self._weights))

    def fit(self, x: Floats) -> Lines:
        """Fit each row by weighted least squares, starting from its median deviation.

        The first step clips outliers, and the second ignores them.
        """
        deviations = x.take(self.columns, axis=1) - self._mean
        offset, tilt = np.nan_to_num(median(deviations)), np.zeros(len(x))
        weights = np.where(np.isnan(deviations), 0, self._weights)
        total, levels = np.maximum(ordered_sum(weights), 1e-300), self._mean - self._centre
        middle = ordered_sum(weights * levels) / total
        centred = levels - middle[:, None]
        spread = np.maximum(ordered_sum(weights * centred * centred), 1e-300)
        limit = CLIP * self._sd
        for outlier in (limit, 0):
            residuals = np.nan_to_num(deviations - offset[:, None] - tilt[:, None] * levels)
            weighted = weights * np.where(
                abs(residuals) > limit, np.sign(residuals) * outlier, residuals
            )
            step = ordered_sum(weighted * centred) / spread if self._sloped else 0
            offset, tilt = offset + ordered_sum(weighted) / total - step * middle, tilt + step
        return Lines(self._centre, offset, 1 + tilt)


def corrects(spec: Spec, reference: Cohort, anchors: Collection[str] = ()) -> bool:
    """Say whether a signature of this method and reference undoes offsets and slopes.

    A method that fits nothing must give its author's scores, so its inputs stay as they are. So do
    values without a slope: a small panel's, and those that arrived standardised.
    """
    fitted = bool(spec.training) and spec.input != "components"
    return fitted and Baseline.of(reference, anchors).sloped


def corrected(cohort: Cohort, anchors: Collection[str] = ()) -> Cohort:
    """Put every sample on the cohort's own baseline. A constant feature stays constant."""
    result = on_baseline(cohort, Baseline.of(cohort, anchors))
    if result is not cohort:
        constant = np.ptp(cohort.x, axis=0) == 0
        result.x[:, constant] = cohort.x[:, constant]
    return result


def on_baseline(cohort: Cohort, baseline: Baseline) -> Cohort:
    """Put every sample on this baseline, if it has a slope."""
    if not baseline.sloped:
        return cohort
    return replace(cohort, x=LineFitter(baseline, cohort.features).fit(cohort.x).undo(cohort.x))
