"""The protocol that a transform implements. It turns a sample's raw values into its features'."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.method import State
from concord_contracts.params import Params
from concord_contracts.readers import Unit


@dataclass(frozen=True)
class TransformSpec:
    """What a transform is, and the kind of value that it takes.

    With the unit `instrument`, the transform also gets the file's wells and lane attributes, its
    reference may have blanks, and it runs before any map. Other transforms run after the map.
    """

    name: str
    summary: str
    params: type[Params] = Params
    unit: Unit = "logged"


@dataclass(frozen=True)
class Transformed:
    """The features' values for some samples.

    Attributes:
        x: A row for each sample and a column for each feature, NaN where a value is missing.
        faults: Why a sample gets no call, by its row.
        notes: What to say beside a sample's call, by its row. Pages put the word "Features"
            before it, as in "with a stray well left out: ESR1".
    """

    x: Floats
    faults: Mapping[int, str] = field(default_factory=dict)
    notes: Mapping[int, str] = field(default_factory=dict)


class FittedTransform(Protocol):
    """A transform with its constants, for one list of features."""

    @property
    def reads(self) -> Sequence[str]:
        """The ids of the raw values: the features in their order, and then any others.

        Recorded values are stored in this order, so it must never change.
        """
        ...

    def apply(self, values: Floats, max_missing: float) -> Transformed:
        """Transform each row of `values`, whose columns are `reads`, by that row alone.

        `max_missing` is the share of a sample that the signature allows to be missing.
        """
        ...

    def invert(self, x: Floats) -> Floats:
        """Make up raw values that `apply` turns into about `x`, for the known answers."""
        ...


class Transform(Protocol):
    """A way to normalise one sample, with constants frozen from the reference."""

    @property
    def spec(self) -> TransformSpec: ...

    def fit(self, reference: Cohort, params: Any) -> tuple[State, Sequence[str]]:
        """Return the constants as plain data, and the ids that may serve as features.

        Raises:
            InputError: The reference's raw values do not suit the transform or `params`.
        """
        ...

    def load(self, state: State, features: Sequence[str]) -> FittedTransform:
        """Return the transform with these constants, for some of the features."""
        ...

    def example(self, logged: Cohort) -> tuple[Cohort, dict[str, Any]]:
        """Turn simulated log2 values into raw ones, with parameters, for `concord plugin check`."""
        ...
