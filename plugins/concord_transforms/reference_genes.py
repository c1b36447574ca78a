"""`reference-genes`, and the check of reference genes that the other transforms share."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from concord_contracts import Cohort, Floats, InputError, Params, State, Transformed, TransformSpec
from concord_contracts.data import Data
from concord_contracts.errors import listed, some, suggest
from concord_contracts.genes import GeneMatcher
from concord_stats.sums import ordered_sum

# A reference gene may leave its usual distance from the others by this many robust SDs, and by
# one log2 unit in any case.
ALLOWED_SDS, LEAST_ALLOWED = 6.0, 1.0


class Controls(Data):
    """Reference genes, with how they lie on a log2 scale in the reference cohort."""

    genes: list[str]
    level: float = Field(description="The median of the samples' means of these genes")
    usual: list[float] = Field(description="Each gene's median distance from that mean")
    allowed: list[float] = Field(description="How far each may be from its usual distance")

    @classmethod
    def fit(cls, genes: list[str], logs: Floats) -> Self:
        """Summarise `logs`, which has a column for each gene and NaN where one failed."""
        complete = logs[~np.isnan(logs).any(axis=1)]
        if not len(complete):
            raise InputError(
                f"No sample has a usable value of every reference gene ({some(genes)}).",
                "Choose reference genes that are detected in every sample.",
            )
        means = complete.mean(axis=1)
        distances = complete - means[:, None]
        usual = np.median(distances, axis=0)
        sds = 1.4826 * np.median(np.abs(distances - usual), axis=0)
        allowed = np.maximum(ALLOWED_SDS * sds, LEAST_ALLOWED)
        return cls(
            genes=genes, level=np.median(means), usual=usual.tolist(), allowed=allowed.tolist()
        )

    def mean(self, logs: Floats) -> Floats:
        return ordered_sum(logs) / len(self.genes)

    def typical(self) -> Floats:
        """Return each gene's value in a typical sample."""
        usual: Floats = np.array(self.usual)
        return usual + (self.level - float(usual.mean()))

    def faults(self, logs: Floats) -> dict[int, str]:
        """Say by row which gene is missing or at odds with the others, as it moves every value."""
        genes, missing = np.array(self.genes), np.isnan(logs)
        shifts = np.abs(logs - self.mean(logs)[:, None] - self.usual)
        excess = shifts / self.allowed
        faults = {}
        for row in np.flatnonzero(missing.any(axis=1)).tolist():
            faults[row] = f"reference genes have no usable value: {listed(genes[missing[row]])}"
        for row in np.flatnonzero((excess > 1).any(axis=1)).tolist():
            worst = int(excess[row].argmax())
            faults[row] = (
                f"the reference gene {genes[worst]} is at odds with the others "
                f"({shifts[row, worst]:.2g} log2 units from its usual place; "
                f"{self.allowed[worst]:.2g} are allowed)"
            )
        return faults


def find_genes(names: Sequence[str], available: Sequence[str]) -> list[str]:
    """Return the named genes as the file spells them, sorted, or raise InputError."""
    matcher, found = GeneMatcher(available), set()
    for name in names:
        position = matcher.find(name)
        if position is None:
            raise InputError(f"The file has no reference gene '{name}'.", suggest(name, available))
        found.add(available[position])
    return sorted(found)


def columns_of(ids: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return the position of each wanted id."""
    positions = {name: at for at, name in enumerate(ids)}
    return [positions[name] for name in wanted]


class Settings(Params):
    genes: list[str] = Field(min_length=1, description="The genes whose mean is subtracted")
    offset: float = Field(default=0, description="A constant added to every value")


class ReferenceGenes:
    """Subtracts the mean of some genes from a sample's log2 values."""

    spec = TransformSpec("reference-genes", "log values less the reference genes' mean", Settings)

    def fit(self, reference: Cohort, params: Settings) -> tuple[State, Sequence[str]]:
        genes = find_genes(params.genes, list(reference.features))
        controls = Controls.fit(genes, reference.select(genes).x)
        state = {"controls": controls.model_dump(), "offset": params.offset}
        return state, list(reference.features.drop(genes))

    def load(self, state: State, features: Sequence[str]) -> "FittedReferenceGenes":
        return FittedReferenceGenes(state, features)

    def example(self, logged: Cohort) -> tuple[Cohort, dict[str, Any]]:
        return logged, {"genes": list(logged.features[-3:])}


class FittedReferenceGenes:
    def __init__(self, state: State, features: Sequence[str]) -> None:
        self._controls, self._offset = Controls(**state["controls"]), state["offset"]
        self._count = len(features)
        self.reads = list(dict.fromkeys([*features, *self._controls.genes]))
        self._columns = columns_of(self.reads, self._controls.genes)

    def apply(self, values: Floats, max_missing: float) -> Transformed:
        logs = values.take(self._columns, axis=1)
        x = values[:, : self._count] - self._controls.mean(logs)[:, None] + self._offset
        return Transformed(x, self._controls.faults(logs))

    def invert(self, x: Floats) -> Floats:
        values = np.empty((len(x), len(self.reads)))
        values[:, : self._count] = x - self._offset + self._controls.level
        values[:, self._columns] = self._controls.typical()
        return values
