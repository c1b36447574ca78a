"""QC rule 1, which signatures of format 1 have. No new signature is trained with it.

It skips a check for a sample that lacks many sentinels, so such samples are refused before they
are scored: see `Rule1.skips_checks`. The statistics are pinned by tests/core/test_rule1.py.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from concord_contracts.cohort import Flags, Floats
from concord_contracts.data import Data
from concord_registry.signatures.qc.rule import Genes, Inspection, Limits, Rule, Statistics
from concord_registry.signatures.qc.statistics import (
    distance,
    evenly_spaced,
    floored,
    identical_share,
)
from concord_stats.sums import ordered_sum

# The share of its genes that a check may lack, and still run.
MOST_MISSING = {"feature distance": 0.5, "sentinel distance": 0.5, "structure": 0.2, "slope": 0.2}


class Structure(Data):
    """The reference's top principal axes, and the least `structure` that passes."""

    axes: list[list[float]]
    least: float


class Rule1Limits(Data):
    """What rule 1 froze from a reference."""

    rule: Literal[1] = 1
    features: Limits
    sentinels: Limits | None
    identical: float = Field(description="The largest share of values that may be identical")
    structure: Structure | None
    slope: Limits | None = Field(description="Of a sample's values on the reference's means")
    standardised: bool = Field(description="Whether the reference arrived standardised")
    shifts_caught: float = Field(description="Share of the reference clearly refused once shifted")

    def describe(self) -> dict[str, str]:
        """Format each check's limits for the card."""
        structure = self.structure and f"at least {self.structure.least:.3g}"
        return {
            "Feature distance": str(self.features),
            "Sentinel distance": str(self.sentinels or "not checked"),
            "Slope": str(self.slope or "not checked"),
            "Structure": structure or "not checked",
        }


class Rule1(Rule):
    """Checks distance, slope and structure, and gives missing features the reference's mean."""

    def __init__(self, frozen: Rule1Limits, genes: Genes) -> None:
        super().__init__(genes, frozen.standardised)
        count = len(genes.features)
        self._sd = np.concatenate([floored(block) for block in np.split(genes.sd, [count])])
        self._spread = evenly_spaced(len(genes.mean))
        self._axes = np.array(frozen.structure.axes if frozen.structure else [])
        self._columns = {
            "feature distance": np.arange(count),
            "sentinel distance": np.arange(count, len(genes.mean)),
            "structure": self._spread,
            "slope": self._spread,
        }
        self._optional = {"feature distance": (frozen.features.low, frozen.features.high)}
        if frozen.sentinels:
            self._optional["sentinel distance"] = frozen.sentinels.low, frozen.sentinels.high
        if frozen.structure:
            self._optional["structure"] = frozen.structure.least, np.inf
        if frozen.slope:
            self._optional["slope"] = frozen.slope.low, frozen.slope.high
        self.limits = {
            "missing": (0, genes.max_missing),
            "identical": (0, frozen.identical),
            **self._optional,
        }

    def statistics(self, x: Floats) -> Statistics:
        found = {
            "missing": self.missing_share(np.isnan(x[:, : len(self.genes.features)])),
            "identical": identical_share(x.take(self._spread, axis=1)),
        }
        for check, (low, _) in self._optional.items():
            values = self._statistic(check, x)
            # A check that is skipped, or that has no value, passes.
            found[check] = np.where(self._skips(check, x) | np.isnan(values), low, values)
        return found

    def inspect(self, x: Floats) -> Inspection:
        statistics, features = self.statistics(x), x[:, : len(self.genes.features)]
        faults = {
            row: self.reason(check, statistics[check][row], x[row])
            for row, check in self.failures(statistics).items()
        }
        missing = np.isnan(features)
        notes = {
            row: f"missing, and given the reference mean: {self.names(missing[row], 50)}"
            for row in np.flatnonzero(missing.any(axis=1)).tolist()
        }
        return Inspection(features, faults, notes)

    def skips_checks(self, x: Floats) -> Flags:
        """Mark the samples that have enough features to score, and too few genes for a check."""
        missing = self.missing_share(np.isnan(x[:, : len(self.genes.features)]))
        skipped = np.any([self._skips(check, x) for check in self._optional], axis=0)
        marked: Flags = skipped & (missing <= self.genes.max_missing)
        return marked

    def _skips(self, check: str, x: Floats) -> Flags:
        absent = np.isnan(x.take(self._columns[check], axis=1))
        skipped: Flags = absent.mean(axis=1) > MOST_MISSING[check]
        return skipped

    def _statistic(self, check: str, x: Floats) -> Floats:
        columns = self._columns[check]
        values, mean = x.take(columns, axis=1), self.genes.mean[columns]
        if check == "slope":
            return slope(values, mean)
        if check == "structure":
            sd = self.genes.sd[columns]
            return structure(values - mean, np.maximum(sd, np.median(sd)), self._axes)
        return distance((values - mean) / self._sd[columns])


def structure(deviations: Floats, sd: Floats, axes: Floats) -> Floats:
    """Measure how well a sample's deviations follow the reference's SDs and principal axes.

    A real sample deviates most in the genes that vary most, and in genes that move together. With
    its ids shifted it does neither, and this statistic is near zero.
    """
    present = ~np.isnan(deviations)
    count = np.maximum(present.sum(axis=1), 1)
    deviations = np.where(present, deviations, 0)
    z = deviations / sd
    plain, scaled = (np.log(ordered_sum(np.abs(v)) + 1e-300) for v in (deviations, z))
    by_sds = plain - scaled - ordered_sum(present * np.log(sd)) / count
    along = np.stack([ordered_sum(z * axis) for axis in axes], axis=1)
    share = ordered_sum(along * along) / (ordered_sum(z * z) + 1e-300)
    # Blanks shorten a sample along every axis, by about their number.
    gain: Floats = by_sds - np.log(1 - np.minimum(share * len(sd) / count, 0.99)) / 2
    return gain


def slope(x: Floats, mean: Floats) -> Floats:
    """Regress each sample's present values on the genes' means: 1 on their scale, 0.69 for ln."""
    present = ~np.isnan(x)
    centre = ordered_sum(present * mean) / np.maximum(present.sum(axis=1), 1)
    profile = present * (mean - centre[:, None])
    spread = np.maximum(ordered_sum(profile * profile), 1e-300)
    return ordered_sum(profile * np.where(present, x, 0)) / spread
