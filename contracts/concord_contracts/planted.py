"""A small simulated study with a planted signal, in whatever form a method takes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from concord_contracts import simulation
from concord_contracts.cohort import Cohort, Cohorts, Outcome, OutcomeKind
from concord_contracts.method import Meaning, Spec

COMPONENT = Meaning(text="a simulated probability", higher="more sensitive", unit="probability")
# A few genes of every module, so that fitting is quick.
STRIDE = 4
SAMPLES = 120


@dataclass(frozen=True)
class Planted:
    """`cohorts` are as `fit` takes them. `unseen` has further samples, on the reference's scale."""

    cohorts: Cohorts
    unseen: Cohort


def planted(spec: Spec, kind: OutcomeKind) -> Planted:
    training, reference, unseen = (_cohort(spec, kind, seed) for seed in (11, 12, 13))
    if spec.input != "components":
        training = _with_own_feature(training)
    if spec.input == "standardised":
        training, reference, unseen = (
            replace(cohort, x=(cohort.x - by.x.mean(axis=0)) / by.x.std(axis=0, ddof=1))
            for cohort, by in ((training, training), (reference, reference), (unseen, reference))
        )
    cohorts = Cohorts(
        training=(training,) if spec.training else (),
        reference=replace(reference, outcome=None),
        components=(COMPONENT,) * 2 if spec.input == "components" else (),
    )
    return Planted(cohorts, unseen)


def _with_own_feature(cohort: Cohort) -> Cohort:
    """Real cohorts differ in their features. This one is tempting, and no other cohort has it."""
    features = cohort.features.insert(0, "ONLY-IN-TRAINING")
    return replace(cohort, features=features, x=np.column_stack([cohort.y.values, cohort.x]))


def _cohort(spec: Spec, kind: OutcomeKind, seed: int) -> Cohort:
    # Two classes are made distinct by leaving out the half that lies between them.
    lines = simulation.cell_lines(SAMPLES * (2 if kind == "response" else 1), seed)
    activity, rng = lines.clinical["simulatin"].to_numpy(), np.random.default_rng(seed)
    rows = np.sort(np.argsort(np.abs(activity), kind="stable")[-SAMPLES:])
    activity, frame = activity[rows], lines.expression.iloc[rows, ::STRIDE]
    if spec.input == "components":
        noisy = activity[:, None] + rng.normal(size=(len(frame), 2))
        frame = pd.DataFrame(1 / (1 + np.exp(-noisy)), frame.index, ["first", "second"])
    outcome = Outcome("activity", "planted", activity)
    if kind == "response":
        outcome = Outcome(kind, "planted", (activity > 0).astype(float))
    elif kind == "survival":
        death, end = rng.exponential(np.exp(1.5 * activity)), rng.exponential(8, len(frame))
        outcome = Outcome(kind, "planted", np.minimum(death, end), (death <= end).astype(float))
    return Cohort(frame.index, frame.columns, np.ascontiguousarray(frame.to_numpy()), outcome)
