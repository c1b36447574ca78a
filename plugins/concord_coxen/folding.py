"""Predicts each line with a model whose markers were chosen without it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from concord_contracts.cohort import Flags, Floats, Outcome
from concord_stats.resampling import folds, run_tasks

Shared = TypeVar("Shared")


def out_of_fold(
    predict: Callable[[Shared, Flags, np.random.Generator], Floats],
    shared: Shared,
    outcome: Outcome,
    count: int,
    seed: int,
) -> Floats:
    """Gather `predict(shared, held, rng)` over the folds, in the samples' order."""
    fold = folds(outcome, count, np.random.default_rng(seed))
    parts = [fold == number for number in np.unique(fold)]
    stacked = np.concatenate(run_tasks(predict, shared, parts, seed, "Cross-validating"))
    predictions = np.empty_like(stacked)
    predictions[np.argsort(fold, kind="stable")] = stacked
    return predictions
