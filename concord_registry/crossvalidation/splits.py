"""A contest deals several studies the same folds, and refits each in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_contracts.data import Data
from concord_contracts.errors import FitError, InputError, some
from concord_contracts.progress import log, quietly
from concord_registry.crossvalidation.estimates import FEWEST_HELD, figure, usable
from concord_registry.crossvalidation.folds import Fold, HeldOut, Plan, workers
from concord_registry.training.roles import FEWEST_SAMPLES
from concord_stats.resampling import folds, run_tasks

# Permutations of one fold share its scaling; more to a task would leave cores idle at the end.
PERMUTATIONS_A_TASK = 10


class Scheme(Data):
    folds: int = Field(ge=2, le=100)
    repeats: int = Field(ge=1, le=100)
    permutations: int = Field(ge=0, le=100_000)


@dataclass(frozen=True)
class Contest:
    """The samples that all studies can hold out, and their fold in each repeat (a row each)."""

    plans: Sequence[Plan]
    scheme: Scheme
    seed: int
    samples: pd.Index[str]
    outcome: Outcome
    dealt: Positions

    def held(self, repeat: int, number: int) -> Positions:
        return np.flatnonzero(self.dealt[repeat] == number)

    def parts(self, repeats: int | None = None) -> list[tuple[int, int]]:
        """List the repeat and number of each fold that can give a figure."""
        pairs = product(range(repeats or self.scheme.repeats), range(self.scheme.folds))
        return [pair for pair in pairs if usable(self.outcome.take(self.held(*pair)))]

    def rows(self, plan: Plan) -> Positions:
        return plan.cohort.samples.get_indexer(self.samples)

    def shuffled(self, permutation: int) -> Positions:
        """Reorder the samples within the first repeat's folds, which so stay balanced."""
        rng, order = (
            np.random.default_rng([self.seed, 1, permutation]),
            np.arange(len(self.samples)),
        )
        for number in range(self.scheme.folds):
            held = self.held(0, number)
            order[held] = rng.permutation(held)
        return order


def deal(plans: Sequence[Plan], scheme: Scheme) -> Contest:
    """Check that the studies can be compared, and deal folds by the first one's seed."""
    for plan in plans:
        # Says once what every fold would, and refuses what `train` would.
        plan.whole().prepared({})
    samples, outcome = _common(plans)
    _check_size(outcome, scheme.folds)
    seed = plans[0].study.file.seed
    rng = np.random.default_rng(seed)
    dealt = np.array([folds(outcome, scheme.folds, rng) for _ in range(scheme.repeats)])
    contest = Contest(plans, scheme, seed, samples, outcome, dealt)
    if len(contest.parts(1)) < 2:
        raise FitError(
            f"'{outcome.label}' varies within too few folds to give a figure.", "Use fewer --folds."
        )
    return contest


def _common(plans: Sequence[Plan]) -> tuple[pd.Index[str], Outcome]:
    known = [plan.cohort.samples[plan.cohort.y.known] for plan in plans]
    samples = known[0]
    for plan, theirs in zip(plans, known, strict=True):
        if len(samples := samples[samples.isin(theirs)]) < FEWEST_SAMPLES:
            raise InputError(
                f"{plan.study.file.name} would hold out other samples ({some(theirs, 3)}) than "
                f"{plans[0].study.file.name} ({some(known[0], 3)}), so they cannot be compared.",
                "Give them one tuning cohort, or cross-validate each alone.",
            )
    if any(len(theirs) > len(samples) for theirs in known):
        log.warning(f"Only the {len(samples)} samples that every study has are held out.")
    first, *others = (p.cohort.y.take(p.cohort.samples.get_indexer(samples)) for p in plans)
    for plan, other in zip(plans[1:], others, strict=True):
        pairs = (first.values, other.values), (first.event, other.event)
        if first.kind != other.kind or any(np.any(ours != theirs) for ours, theirs in pairs):
            raise InputError(
                f"{plan.study.file.name} has other outcomes ('{other.label}') than "
                f"{plans[0].study.file.name} ('{first.label}'), so they cannot be compared.",
                "Give them the same outcome and direction, or cross-validate each alone.",
            )
    return samples, first


def _check_size(outcome: Outcome, count: int) -> None:
    n, y = len(outcome.values), outcome.values
    limits = {f"{n} samples": n // FEWEST_HELD}
    if outcome.event is not None:
        limits[f"{outcome.event.sum():.0f} event(s)"] = int(outcome.event.sum())
    elif outcome.kind == "response":
        rarer = int(min(y.sum(), n - y.sum()))
        limits[f"{rarer} sample(s) in its rarer class"] = rarer
    what, most = min(limits.items(), key=lambda limit: limit[1])
    if count > most:
        raise FitError(
            f"'{outcome.label}' has {what}, too few for {count} folds.",
            f"Use --folds {most} or fewer." if most > 1 else "Add samples.",
        )


def refit(contest: Contest) -> list[list[HeldOut | FitError]]:
    """Give each study's results in each of the contest's `parts`, or why its fit was refused."""
    parts = contest.parts()
    items = [(study, *part) for study in range(len(contest.plans)) for part in parts]
    done = run_tasks(_refit, contest, items, contest.seed, "Cross-validating", workers(len(items)))
    results = [done[start : start + len(parts)] for start in range(0, len(done), len(parts))]
    for plan, own in zip(contest.plans, results, strict=True):
        refused, name = [r for r in own if isinstance(r, FitError)], plan.study.file.name
        if len(refused) == len(own):
            raise FitError(
                f"{name} cannot be fitted in any fold. {refused[0].cause}", refused[0].remedy
            )
        if refused:
            log.warning(
                f"{name} could not be fitted in {len(refused)} of {len(own)} folds, which count as "
                f"chance. {refused[0].cause}"
            )
    return results


@quietly()
def _refit(
    contest: Contest, item: tuple[int, int, int], rng: np.random.Generator
) -> HeldOut | FitError:
    plan = contest.plans[item[0]]
    try:
        return plan.without(contest.rows(plan)[contest.held(*item[1:])]).predict({})
    except FitError as error:
        return error.with_traceback(None)


def permute(contest: Contest) -> Floats:
    """Give the first repeat's figure with shuffled outcomes, as studies x permutations."""
    numbers, parts = range(contest.scheme.permutations), contest.parts(1)
    batches = [numbers[i : i + PERMUTATIONS_A_TASK] for i in numbers[::PERMUTATIONS_A_TASK]]
    shape = (len(contest.plans), len(parts), len(numbers))
    items = list(product(range(shape[0]), [number for _, number in parts], batches))
    prefer = workers(int(np.prod(shape)))
    done = run_tasks(_permute, contest, items, contest.seed, "Permuting", prefer)
    figures: Floats = np.array([f for batch in done for f in batch]).reshape(shape).mean(axis=1)
    return figures


@quietly()
def _permute(
    contest: Contest, item: tuple[int, int, range], rng: np.random.Generator
) -> list[float]:
    plan, held = contest.plans[item[0]], contest.held(0, item[1])
    rows, figures = contest.rows(plan), []
    fold: Fold | None = None
    for permutation in item[2]:
        shuffled, order = contest.shuffled(permutation), np.arange(len(plan.cohort.samples))
        order[rows] = rows[shuffled]
        try:
            fold = fold or plan.without(rows[held]).rotated()
            merit = fold.predict({plan.folded: plan.cohort.y.take(order)}).merit
        except FitError:
            merit = None
        figures.append(figure(merit, contest.outcome.take(shuffled[held])))
    return figures
