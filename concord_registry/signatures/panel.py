"""What a signature measures, and how a file's values become those measurements.

A transform is applied to one sample in `Preprocessor.measure`, checked in `faults` and inverted in
`unmeasure`. Its constants are fields of `Panel`, which training/preprocess.py fits.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Flags, Floats, Positions
from concord_contracts.data import Data
from concord_contracts.readers import Combine, unit_for
from concord_stats.sums import ordered_sum

Transform: TypeAlias = Literal["log2", "log-cpm"]


class Panel(Data):
    """The genes that a signature reads, with the map and transform that apply to them."""

    features: list[str] = Field(description="The method's columns, in order")
    sentinels: list[str] = Field(default=[], description="Read for QC alone")
    sources: dict[str, list[str]] = Field(default={}, description="The map: each feature's ids")
    # The default is left out of the JSON, so that format 1 documents keep their bytes.
    combine: Combine = Field(
        default="mean", description="How a feature's ids combine", exclude_if=lambda c: c == "mean"
    )
    transform: Transform | None = None
    library: list[str] = Field(default=[], description="The genes that log-cpm sums over")
    library_shares: list[float] = Field(default=[], description="Each one's usual share of counts")

    @property
    def measured(self) -> list[str]:
        return [*self.features, *self.sentinels]


@dataclass(frozen=True)
class Measurements:
    """Some samples after the map and transform.

    Attributes:
        x: The features and then the sentinels, NaN where missing.
        negative: Whether a row had negative values, which cannot be logged.
        library_missing: The usual share of counts in the genes that a row lacks, for log-cpm.
    """

    x: Floats
    negative: Flags
    library_missing: Floats


class Preprocessor:
    """Applies a panel's map and transform to each sample on its own.

    `reads` are the ids that it looks for. Recorded inputs are stored in that order, which is
    therefore part of the signature format.
    """

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        targets = pd.Index(dict.fromkeys([*panel.measured, *panel.library]), dtype=object)
        sources = [panel.sources[target] for target in targets] if panel.sources else []
        flat = [source for group in sources for source in group]
        self.reads: pd.Index[str] = targets.append(pd.Index(flat, dtype=object)).unique()
        self.units = frozenset([unit_for(panel.transform)])
        self._targets = len(targets)
        self._measured = len(panel.measured)
        self._library = targets.get_indexer(pd.Index(panel.library, dtype=object))
        self._shares = np.array(panel.library_shares)
        self._counts = np.array([len(group) for group in sources], dtype=np.intp)
        self._sources: Positions = self.reads.get_indexer(pd.Index(flat, dtype=object))
        self._divisors = self._counts if panel.combine == "mean" else np.ones_like(self._counts)
        # A feature whose sources are missing may be read under its own id, unless that id is also
        # a source or is a number, and so could name something else.
        self._unambiguous = ~(targets.isin(flat) | targets.str.isdecimal())

    @cached_property
    def feature_reads(self) -> pd.Index[str]:
        """The ids that supply features rather than sentinels."""
        count = len(self._panel.features)
        return self.reads[np.union1d(np.arange(count), self._sources[: self._counts[:count].sum()])]

    def measure(self, values: Floats) -> Measurements:
        """Map and transform `values`, whose columns are in the order of `reads`."""
        x, n = self._mapped(values), len(values)
        if self._panel.transform is None:
            return Measurements(x[:, : self._measured], np.zeros(n, dtype=bool), np.zeros(n))
        negative, missing = np.fmin.reduce(values, axis=1) < 0, np.zeros(n)
        x = np.maximum(x, 0)
        if self._panel.transform == "log-cpm":
            library = x.take(self._library, axis=1)
            missing = ordered_sum(np.isnan(library) * self._shares)
            # Missing genes are taken to hold their usual share of the counts.
            total = ordered_sum(np.nan_to_num(library)) / np.maximum(1 - missing, 1e-9)
            x = x / np.where(total > 0, total, np.inf)[:, None] * 1e6
        return Measurements(np.log2(x[:, : self._measured] + 1), negative, missing)

    def faults(self, measured: Measurements, max_missing: float) -> dict[int, str]:
        """Say, by row, why the transform failed for a sample."""
        faults = {
            int(row): f"genes that hold {measured.library_missing[row]:.0%} of the counts are "
            "missing, so counts per million cannot be computed"
            for row in np.flatnonzero(measured.library_missing > max_missing)
        }
        negative = (
            "it has negative values, so it seems logged already; this signature applies "
            f"{self._panel.transform} itself"
        )
        return faults | dict.fromkeys(np.flatnonzero(measured.negative).tolist(), negative)

    def _mapped(self, values: Floats) -> Floats:
        """Give each feature the sum or mean of its sources, or else its own column."""
        direct = values[:, : self._targets]
        if not self._panel.sources:
            return direct
        first = np.cumsum(self._counts) - self._counts
        total = values.take(self._sources[first], axis=1)
        for step in range(1, self._counts.max()):
            more = np.flatnonzero(self._counts > step)
            total[:, more] += values.take(self._sources[first[more] + step], axis=1)
        # A sample that has more features than sources is in feature ids already. This is decided
        # for each sample, so that its result does not depend on the batch.
        bypass = np.isnan(direct).sum(axis=1) < np.isnan(total).sum(axis=1)
        own = bypass[:, None] | (np.isnan(total) & self._unambiguous)
        return np.where(own, direct, total / self._divisors)

    def unmeasure(self, x: Floats) -> Floats:
        """Invert `measure` approximately. Known answers use this to make their inputs."""
        targets = np.zeros((len(x), self._targets))
        if self._panel.transform is not None:
            targets[:, self._library] = self._shares * 1e6
            x = np.maximum(np.exp2(x) - 1, 0)
        targets[:, : self._measured] = x
        if not self._panel.sources:
            return targets
        values = np.full((len(x), len(self.reads)), np.nan)
        each = targets if self._panel.combine == "mean" else targets / self._counts
        values[:, self._sources] = np.repeat(each, self._counts, axis=1)
        return values
