"""Holds a transform to its contract. Each check raises `PluginError`. To run them under pytest:

subject = TransformSubject(MyTransform())

@pytest.mark.parametrize("name", TRANSFORM_CHECKS)
def test_conforms(name):
    TRANSFORM_CHECKS[name](subject)
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.errors import PluginError
from concord_contracts.invariance import USE_ORDERED_SUMS, blamed, plain_state
from concord_contracts.method import State
from concord_contracts.params import Params
from concord_contracts.simulation import patients
from concord_contracts.transform import FittedTransform, Transform, Transformed

MAX_MISSING = 0.05
# This many samples are transformed alone, to compare with the batch.
ALONE = 12


class CheckedTransform:
    """A loaded transform, whose results have the right form and whose failures name it."""

    def __init__(self, transform: Transform, state: State, features: Sequence[str]) -> None:
        self.name, self._count = transform.spec.name, len(features)
        with blamed(self.name, "loading", kind="transform"):
            self._fitted: FittedTransform = transform.load(state, features)
            self.reads = list(self._fitted.reads)
        if self.reads[: self._count] != list(features) or len(set(self.reads)) < len(self.reads):
            raise PluginError(
                f"The `reads` of the transform '{self.name}' do not begin with its features.",
                "List the features in their order and then any other ids, each once.",
            )

    def apply(self, values: Floats, max_missing: float) -> Transformed:
        """Transform a copy of `values`."""
        if not len(values):
            return Transformed(np.empty((0, self._count)))
        with blamed(self.name, "transforming", True, "transform"), np.errstate(all="ignore"):
            result = self._fitted.apply(np.array(values, order="C"), max_missing)
            x = np.asarray(result.x, dtype=np.float64).reshape(len(values), self._count)
            return Transformed(x, _by_row(result.faults), _by_row(result.notes))

    def invert(self, x: Floats) -> Floats:
        with blamed(self.name, "inverting", kind="transform"), np.errstate(all="ignore"):
            values = np.asarray(self._fitted.invert(x.copy()), dtype=np.float64)
            return values.reshape(len(x), len(self.reads))


def _by_row(texts: Mapping[int, str]) -> dict[int, str]:
    return {int(row): str(text) for row, text in texts.items()}


def fit_transform(transform: Transform, raw: Cohort, params: Params) -> tuple[State, list[str]]:
    """Call `fit`, and return its state as it will be read back, and its features."""
    with blamed(transform.spec.name, "fitting", kind="transform"):
        # On a copy, since whatever `fit` leaves on the instance is gone when a signature is loaded.
        state, features = copy.deepcopy(transform).fit(raw, params)
        return plain_state(state, transform.spec.name), list(features)


def check_alone(fitted: CheckedTransform, values: Floats) -> None:
    """Require some samples' values, faults and notes to be the same alone and in a batch."""
    values = values[:ALONE]
    batch, backwards = fitted.apply(values, MAX_MISSING), fitted.apply(values[::-1], MAX_MISSING)
    for row in range(len(values)):
        alone = fitted.apply(values[row : row + 1], MAX_MISSING)
        if not _row(batch, row) == _row(alone, 0) == _row(backwards, len(values) - 1 - row):
            raise PluginError(
                f"The transform '{fitted.name}' gives a sample another result alone than in a "
                "batch.",
                USE_ORDERED_SUMS,
            )


def _row(result: Transformed, row: int) -> tuple[bytes, str | None, str | None]:
    x = result.x[row]
    return np.where(np.isnan(x), np.nan, x).tobytes(), result.faults.get(row), result.notes.get(row)


class TransformSubject:
    """A transform under test. It is fitted, when first needed, to its own simulated example."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.name = transform, transform.spec.name

    @cached_property
    def example(self) -> tuple[Cohort, Params]:
        frame = patients(40).expression.iloc[:, -60:]
        with blamed(self.name, "making its example", kind="transform"):
            raw, params = self.transform.example(Cohort(frame.index, frame.columns, frame.values))
            return raw, self.transform.spec.params(**params)

    def fit(self) -> tuple[State, list[str]]:
        raw, params = self.example
        return fit_transform(self.transform, replace(raw, x=raw.x.copy()), params)

    def load(self, chosen: slice = slice(None)) -> tuple[CheckedTransform, Floats]:
        """Return the transform for the `chosen` features, and the example's values for it."""
        state, features = self.fit()
        fitted = CheckedTransform(self.transform, state, features[chosen])
        return fitted, self.example[0].frame().reindex(columns=fitted.reads).to_numpy()

    def require(self, holds: bool | np.bool_, fault: str, remedy: str) -> None:
        if not holds:
            raise PluginError(f"The transform '{self.name}' {fault}.", remedy)


def _fits(subject: TransformSubject) -> None:
    fitted, values = subject.load()
    result = fitted.apply(values, MAX_MISSING)
    subject.require(
        result.x.size > 0 and np.isfinite(result.x).all() and 2 * len(result.faults) < len(values),
        "gives blanks or faults for its own example",
        "Have `example` give good samples, and `apply` a finite value for each feature.",
    )


def _repeats(subject: TransformSubject) -> None:
    same = subject.fit() == subject.fit()
    subject.require(same, "fits other constants to the same cohort", "Remove any randomness.")


def _any_features(subject: TransformSubject) -> None:
    (whole, values), (part, own) = subject.load(), subject.load(slice(None, None, -3))
    expected = whole.apply(values, MAX_MISSING).x[:, ::-3]
    subject.require(
        np.allclose(part.apply(own, MAX_MISSING).x, expected, rtol=0, atol=1e-9),
        "gives a feature another value when it is loaded for fewer features",
        "Keep the ids that it normalises by in the state, and add them to `reads`.",
    )


def _blanks(subject: TransformSubject) -> None:
    fitted, values = subject.load()
    values = np.where(np.random.default_rng(0).random(values.shape) < 0.02, np.nan, values)
    values[0] = np.nan
    check_alone(fitted, values)
    result = fitted.apply(values, MAX_MISSING)
    subject.require(
        0 in result.faults or np.isnan(result.x[0]).all(),
        "makes up values for a sample that has none",
        "Give NaN for a missing value, or a fault.",
    )


def _inverts(subject: TransformSubject) -> None:
    fitted, values = subject.load()
    x = fitted.apply(values, MAX_MISSING).x
    again = fitted.apply(fitted.invert(x), MAX_MISSING)
    subject.require(
        not again.faults and np.median(np.abs(again.x - x)) < 0.1 * x.std(),
        "does not get its values back from `invert`, so known answers would not test it",
        "Have `invert` give the raw values of a good sample.",
    )


TRANSFORM_CHECKS: dict[str, Callable[[TransformSubject], None]] = {
    "fits to plain data and gives finite values": _fits,
    "fits the same constants again": _repeats,
    "transforms alone as in a batch, in any order": lambda s: check_alone(*s.load()),
    "gives the same values for any choice of features": _any_features,
    "copes with missing values": _blanks,
    "inverts its values": _inverts,
}
