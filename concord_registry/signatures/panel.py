"""What a signature measures, and how a file's values become those measurements.

A sample's values pass through the panel's map of ids and its transform, which is a plugin's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Floats, Positions
from concord_contracts.data import Data
from concord_contracts.errors import PluginError
from concord_contracts.method import State
from concord_contracts.readers import Combine, Unit
from concord_contracts.transform import Transform, Transformed
from concord_contracts.transform_checks import CheckedTransform
from concord_registry.plugins import Plugins

# Values of these units cannot be negative.
UNLOGGED: tuple[Unit, ...] = ("counts", "abundance")


class TransformFit(Data):
    """Where a transform came from, the parameters that it was given, and what it froze."""

    distribution: str
    version: str
    params: dict[str, Any]
    state: State


class Panel(Data):
    """The genes that a signature reads, with the map and transform that apply to them."""

    features: list[str] = Field(description="The method's columns, in order")
    sentinels: list[str] = Field(default=[], description="Read for QC alone")
    sources: dict[str, list[str]] = Field(default={}, description="The map: each feature's ids")
    # The default is left out of the JSON, so that format 1 documents keep their bytes.
    combine: Combine = Field(
        default="mean", description="How a feature's ids combine", exclude_if=lambda c: c == "mean"
    )
    transform: str | None = None
    transform_fit: TransformFit | None = Field(default=None, exclude_if=lambda fit: fit is None)
    # Format 1 has no `transform_fit`, and keeps its transform's state in these two fields.
    library: list[str] = []
    library_shares: list[float] = []

    @property
    def measured(self) -> list[str]:
        return [*self.features, *self.sentinels]

    @property
    def transform_state(self) -> State:
        if self.transform_fit:
            return self.transform_fit.state
        return {"library": self.library, "library_shares": self.library_shares}


def installed_transform(panel: Panel, plugins: Plugins) -> Transform | None:
    """Return the panel's transform, from the package that fitted it.

    Raises:
        PluginError: That package does not offer it.
    """
    if panel.transform is None:
        return None
    fit = panel.transform_fit
    distribution = fit.distribution if fit else "concord-registry"
    for offer in plugins.transforms.get(panel.transform, []):
        if offer.distribution == distribution:
            return offer.item
    release = f"{distribution} {fit.version}" if fit else distribution
    raise PluginError(
        f"This signature needs the transform '{panel.transform}', which is not installed.",
        " ".join([f"Install {release}.", *plugins.problems]),
    )


def unit_of(transform: Transform | None) -> Unit:
    """Say what kind of value a signature with this transform takes."""
    return transform.spec.unit if transform else "logged"


class IdMap:
    """Gives each target the sum or mean of its sources, or else the value under its own id.

    `reads` are the targets and then their sources. A panel without a map has no sources.
    """

    def __init__(self, targets: Sequence[str], panel: Panel) -> None:
        ids = pd.Index(list(targets), dtype=object)
        sources = [panel.sources[target] for target in targets] if panel.sources else []
        flat = pd.Index([source for group in sources for source in group], dtype=object)
        self.reads: pd.Index[str] = ids.append(flat).unique()
        self._targets, self._averaged = len(ids), panel.combine == "mean"
        self._counts = np.array([len(group) for group in sources], dtype=np.intp)
        self._sources: Positions = self.reads.get_indexer(flat)
        self._divisors = self._counts if self._averaged else np.ones_like(self._counts)
        # A feature whose sources are missing may be read under its own id, unless that id is also
        # a source or is a number, and so could name something else.
        self._unambiguous = ~(ids.isin(flat) | ids.str.isdecimal())

    def reads_of(self, count: int) -> pd.Index[str]:
        """Return the ids that supply the first `count` targets."""
        return self.reads[np.union1d(np.arange(count), self._sources[: self._counts[:count].sum()])]

    def apply(self, values: Floats) -> Floats:
        direct = values[:, : self._targets]
        if not self._sources.size:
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

    def invert(self, x: Floats) -> Floats:
        if not self._sources.size:
            return x
        values = np.full((len(x), len(self.reads)), np.nan)
        each = x if self._averaged else x / self._counts
        values[:, self._sources] = np.repeat(each, self._counts, axis=1)
        return values


class Preprocessor:
    """Applies a panel's map and then its `transform` to each sample on its own.

    An instrument's transform comes first instead, as wells and controls cannot be mapped.

    Attributes:
        reads: The ids to look for. Recorded inputs are stored in this order, which is therefore
            part of the signature format.
    """

    def __init__(self, panel: Panel, transform: Transform | None = None) -> None:
        self.transform, self._panel, self._unit = transform, panel, unit_of(transform)
        self.units = frozenset([self._unit])
        self._fitted: CheckedTransform | None = None
        if transform and self._unit == "instrument":
            self._map = IdMap(panel.measured, panel)
            self._fitted = CheckedTransform(transform, panel.transform_state, list(self._map.reads))
            self.reads: pd.Index[str] = pd.Index(self._fitted.reads, dtype=object)
            return
        if transform:
            self._fitted = CheckedTransform(transform, panel.transform_state, panel.measured)
        self._map = IdMap(self._fitted.reads if self._fitted else panel.measured, panel)
        self.reads = self._map.reads

    @cached_property
    def feature_reads(self) -> pd.Index[str]:
        """The ids that supply features rather than sentinels."""
        return self._map.reads_of(len(self._panel.features))

    def measure(self, values: Floats, max_missing: float = 1) -> Transformed:
        """Return the features and then the sentinels, with the transform's faults and notes.

        The columns of `values` are `reads`, and then any clinical variables, which are passed over.
        `max_missing` bears on the faults alone.
        """
        values = values[:, : len(self.reads)]
        if self._fitted is None:
            return Transformed(self._map.apply(values))
        if self._unit == "instrument":
            result = self._fitted.apply(values, max_missing)
            return replace(result, x=self._map.apply(result.x))
        result = self._fitted.apply(self._map.apply(values), max_missing)
        if self._unit not in UNLOGGED:
            return result
        negative = np.flatnonzero(np.fmin.reduce(values, axis=1) < 0).tolist()
        reason = (
            "it has negative values, so it seems logged already; this signature applies "
            f"{self._panel.transform} itself"
        )
        return replace(result, faults={**result.faults, **dict.fromkeys(negative, reason)})

    def unmeasure(self, x: Floats) -> Floats:
        """Invert `measure` approximately. Known answers use this to make their inputs."""
        if self._fitted is None:
            return self._map.invert(x)
        if self._unit == "instrument":
            return self._fitted.invert(self._map.invert(x))
        return self._map.invert(self._fitted.invert(x))
