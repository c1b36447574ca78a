"""The repeated nested cross-validation: what each training part selects, and how well it does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Flags, Floats, Outcome, Positions
from concord_endorse.lasso import Design, lasso_path
from concord_endorse.params import EndorseParams
from concord_stats.performance import follow_up
from concord_stats.resampling import folds, run_tasks


@dataclass(frozen=True)
class Selection:
    """One training part's choice: the LASSO's own, and with the correlated genes added."""

    held: Flags
    selected: Positions
    chosen: Positions
    penalties: Floats
    deviance: Floats
    standard_error: Floats
    index: int


@dataclass(frozen=True)
class Problem:
    """What the fits share. The design has the `candidates`, then any covariates."""

    design: Design
    outcome: Outcome
    candidates: int
    params: EndorseParams

    @classmethod
    def of(cls, inputs: Floats, training: Cohort, params: EndorseParams) -> Problem:
        candidates = inputs.shape[1]
        if training.covariates is not None:
            inputs = np.hstack([inputs, _encoded(training.covariates)])
        return cls(Design(inputs, *follow_up(training.y)), training.y, candidates, params)


class Scaler:
    """Standardises a fold by the other samples, as new patients are by a frozen reference."""

    def __init__(self, x: Floats) -> None:
        # Taking a fold from the totals saves a pass over the whole matrix for each.
        self._x, self._sums, self._squares = x, x.sum(axis=0), np.einsum("ij,ij->j", x, x)

    def held_out(self, held: Flags) -> Floats:
        """A gene that is constant in the other samples becomes zero."""
        x, others = self._x[held], int((~held).sum())
        mean = (self._sums - x.sum(axis=0)) / others
        squares = self._squares - np.einsum("ij,ij->j", x, x) - others * mean**2
        x -= mean
        x /= np.sqrt(np.where(squares > 1e-10 * self._squares, squares, np.inf) / (others - 1))
        return x


def _encoded(covariates: pd.DataFrame) -> Floats:
    # Under a penalty every level keeps its column, so that none is favoured as the baseline.
    return pd.get_dummies(covariates).to_numpy(dtype=np.float64)


def search(problem: Problem, seed: int) -> list[Selection]:
    rng, params = np.random.default_rng(seed), problem.params
    dealt = [folds(problem.outcome, params.folds, rng) for _ in range(params.repeats)]
    parts = [fold == number for fold in dealt for number in range(params.folds)]
    return run_tasks(select, problem, parts, seed, "Fitting LASSO-Cox models")


def select(problem: Problem, held: Flags, rng: np.random.Generator) -> Selection:
    """Choose genes or gene sets without a look at the `held` samples."""
    params, fold = problem.params, np.full(len(held), -1)
    fold[~held] = folds(problem.outcome.take(~held), params.inner_folds, rng)
    path = lasso_path(problem.design, fold)
    index = path.minimum if params.penalty == "minimum" else path.one_standard_error
    beta = path.coefficients(index)[: problem.candidates]
    # Genes are scored as one set, so they must all point one way. Sets get a coefficient each.
    selected = chosen = np.flatnonzero(beta if params.gene_sets else beta > 0)
    if not params.gene_sets and params.correlation < 1:
        r = problem.design.correlations(selected, ~held, path.spread)[:, : problem.candidates]
        chosen = np.union1d(selected, np.flatnonzero((r > params.correlation).any(axis=0)))
    return Selection(
        held, selected, chosen, path.penalties, path.deviance, path.standard_error, index
    )


def refitted(scores: Floats, outcome: Outcome, held: Flags) -> Floats:
    """Give the log hazards of a Cox model fitted without the `held` samples.

    A thousandth of the full penalty stands in for none, and keeps collinear scores solvable.
    """
    design = Design(scores, *follow_up(outcome))
    path = lasso_path(design, np.where(held, -1, 0), np.geomspace(1, 1e-3, 12))
    return scores @ path.coefficients(-1)
