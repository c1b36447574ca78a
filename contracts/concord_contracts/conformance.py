"""The checks of `concord plugin check`. Each raises `PluginError`. To run them under pytest:

subject = Subject(MyMethod())

@pytest.mark.parametrize("name", CHECKS)
def test_conforms(name):
    CHECKS[name](subject)
"""

from __future__ import annotations

import copy
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from concord_contracts import invariance
from concord_contracts.cohort import Cohort, Cohorts, Floats, OutcomeKind
from concord_contracts.errors import PluginError
from concord_contracts.invariance import plain_state, require_same, run_fit, run_method
from concord_contracts.method import Adaptable, Exemplified, Fit, Method, State, Thresholds
from concord_contracts.params import InputFile, Params
from concord_contracts.planted import planted

# Over three standard errors of a rank correlation on the unseen samples.
SIGNAL = 0.3

_FRESH = """
import json, pickle, sys
sys.path[:], method, state, x = pickle.load(sys.stdin.buffer)
import numpy
scores = pickle.loads(method).score(json.loads(state), x)
print()
print(json.dumps(numpy.asarray(scores, float).tolist()))
"""


class Subject:
    """A method under test. It is fitted, when first needed, to a study with a planted signal."""

    def __init__(
        self,
        method: Method,
        params: Mapping[str, Any] | None = None,
        kind: OutcomeKind | None = None,
    ) -> None:
        self.method, self.name = method, method.spec.name
        self.kind = kind or next(iter(method.spec.training), "response")
        self.study = planted(method.spec, self.kind)
        self._params = params

    @cached_property
    def others(self) -> list[Subject]:
        """The same method on each other kind of outcome that it fits."""
        kinds = [kind for kind in self.method.spec.training if kind != self.kind]
        return [Subject(self.method, self._params, kind) for kind in kinds]

    def fitted(self, cohorts: Cohorts) -> Fit:
        with tempfile.TemporaryDirectory() as folder:
            return run_fit(self.method, copy.deepcopy(cohorts), self._parsed(Path(folder)), seed=0)

    @cached_property
    def fit(self) -> Fit:
        return self.fitted(self.study.cohorts)

    @property
    def state(self) -> State:
        return plain_state(self.fit.state, self.name)

    @property
    def x(self) -> Floats:
        return self.study.unseen.select(self.fit.features).x

    def signal(self, fit: Fit) -> float:
        """Correlate a fit's scores with the unseen outcomes, in the direction that it declares.

        Classes have no direction, so the one that follows the outcomes most closely counts.
        """
        x = self.study.unseen.select(fit.features).x
        scores = run_method(self.method, plain_state(fit.state, self.name), x)
        found = _rank_correlations(scores, self.study.unseen.y.values)
        if self.method.spec.classes:
            return float(np.abs(found).max())
        sign = 1 if (fit.meaning or self.method.spec.meaning).favourable == "high" else -1
        return sign * float(found[0])

    def _parsed(self, folder: Path) -> Params:
        def locate(path: str) -> InputFile:
            return InputFile(Path(path), lambda file: pd.read_csv(file, dtype=str))

        params = self._params
        if params is None and isinstance(self.method, Exemplified):
            params = self.method.example_params(self.study.unseen, folder)
        try:
            return self.method.spec.params.model_validate(params or {}, context={"locate": locate})
        except ValidationError as error:
            names = ", ".join(str(fault["loc"][0]) for fault in error.errors() if fault["loc"])
            raise PluginError(
                f"'{self.name}' cannot be checked without valid parameters: {names or error}.",
                "Give them defaults, or give the method `example_params`.",
            ) from None


def _rank_correlations(first: Floats, second: Floats) -> Floats:
    """Correlate the ranks of each column of `first` with `second`, or with its like column."""
    ranks = pd.DataFrame(first).rank()
    others = pd.DataFrame(second).rank() if second.ndim == 2 else pd.Series(second).rank()
    return ranks.corrwith(others).fillna(0).to_numpy()


def _fits(subject: Subject) -> None:
    invariance.check_finite(subject.method, subject.state, subject.x)
    thresholds = subject.fit.thresholds
    if isinstance(thresholds, Thresholds) and thresholds.by_class:
        invariance.check_classes(subject.method, subject.state, subject.x, thresholds)


def _repeats(subject: Subject) -> None:
    first, again = subject.fit, subject.fitted(subject.study.cohorts)
    same = list(first.features) == list(again.features) and first.weights == again.weights
    if not same or subject.state != plain_state(again.state, subject.name):
        raise PluginError(
            f"Two fits of '{subject.name}' with one seed differ.",
            "Draw every random number from `np.random.default_rng(seed)`, and give `seed` to any "
            "library that takes a `random_state`.",
        )
    invariance.check_repeatable(subject.method, subject.state, subject.x)


def _survives_a_fresh_process(subject: Subject) -> None:
    remedy = (
        "Keep all that `score` needs in `state`, and define the method in an importable module."
    )
    try:
        given = (sys.path, pickle.dumps(subject.method), json.dumps(subject.state), subject.x)
    except (pickle.PicklingError, AttributeError) as error:
        raise PluginError(
            f"'{subject.name}' cannot be loaded elsewhere: {error}.", remedy
        ) from None
    ran = subprocess.run(
        [sys.executable, "-c", _FRESH], input=pickle.dumps(given), capture_output=True
    )
    if ran.returncode:
        last = ran.stderr.decode(errors="replace").strip().rpartition("\n")[-1]
        raise PluginError(f"'{subject.name}' cannot score in a fresh process: {last}.", remedy)
    here = run_method(subject.method, subject.state, subject.x)
    there = np.array(json.loads(ran.stdout.splitlines()[-1]))
    require_same(subject.method, here, there, "in a fresh process", remedy)


def _any_column_order(subject: Subject) -> None:
    def turned(cohort: Cohort) -> Cohort:
        return cohort.select(cohort.features[::-1])

    cohorts = subject.study.cohorts
    cohorts = replace(
        cohorts, training=tuple(map(turned, cohorts.training)), reference=turned(cohorts.reference)
    )
    if subject.signal(subject.fit) - subject.signal(subject.fitted(cohorts)) > SIGNAL:
        raise PluginError(
            f"'{subject.name}' loses the signal when the cohorts' columns are in another order.",
            "Find columns by id, and list `Fit.features` in the order that `score` expects.",
        )


def _missing_features(subject: Subject) -> None:
    method, fit = subject.method, subject.fit
    reference = subject.study.cohorts.reference.select(fit.features)
    # A blank reaches `score` as the reference mean.
    blanked = subject.x.copy()
    np.fill_diagonal(blanked, reference.x.mean(axis=0))
    invariance.check_finite(method, subject.state, np.vstack([blanked, reference.x.mean(axis=0)]))
    if not isinstance(method, Adaptable) or method.spec.input == "components":
        return
    lightest = min(fit.features, key=lambda feature: abs(fit.weights.get(feature, 0)))
    kept = np.flatnonzero([f != lightest or len(fit.features) == 1 for f in fit.features])
    state = invariance.run_adapt(
        method, subject.state, reference.select(reference.features[kept]), kept
    )
    invariance.check_invariance(method, state, subject.x[:, kept])
    before, after = (
        run_method(method, subject.state, subject.x),
        run_method(method, state, subject.x[:, kept]),
    )
    if before.shape != after.shape or _rank_correlations(before, after).min() < SIGNAL:
        raise PluginError(
            f"After `adapt` drops one feature, '{subject.name}' gives unrelated scores.",
            "Keep the weights at the positions in `kept`, in that order.",
        )


def _range_and_direction(subject: Subject) -> None:
    meaning = subject.fit.meaning or subject.method.spec.meaning
    scores = run_method(subject.method, subject.state, subject.x)
    invariance.check_range(subject.method, meaning, scores)
    if subject.signal(subject.fit) <= -SIGNAL:
        raise PluginError(
            f"'{subject.name}' declares that a {meaning.favourable} score is favourable, but such "
            f"samples do worse when it is fitted to {subject.kind}.",
            "Higher outcome values are always better. Correct the sign, or `favourable`.",
        )


def _finds_the_signal(subject: Subject) -> None:
    if abs(signal := subject.signal(subject.fit)) < SIGNAL:
        raise PluginError(
            f"'{subject.name}' did not find a strong planted signal: its scores correlate "
            f"{signal:.2f} with unseen {subject.kind}, and {SIGNAL} passes.",
            "Check that `Fit.features` is in the order that `score` expects.",
        )


def _for_each_kind(check: Callable[[Subject], None]) -> Callable[[Subject], None]:
    def run(subject: Subject) -> None:
        for each in (subject, *subject.others):
            check(each)

    return run


CHECKS: dict[str, Callable[[Subject], None]] = {
    "fits to plain data and gives finite scores": _fits,
    "leaves its inputs and state unchanged": lambda s: invariance.check_unchanged(
        s.method, s.state, s.x
    ),
    "repeats under a seed": _repeats,
    "scores alone as in a batch": lambda s: invariance.check_alone(s.method, s.state, s.x),
    "takes rows in any order": lambda s: invariance.check_row_order(s.method, s.state, s.x),
    "takes columns in any order": _any_column_order,
    "scores alike in a fresh process": _survives_a_fresh_process,
    "copes with missing features": _missing_features,
    "keeps its declared range and direction": _for_each_kind(_range_and_direction),
    "finds a planted signal": _for_each_kind(_finds_the_signal),
}
