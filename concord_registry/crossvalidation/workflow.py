"""Cross-validation from end to end: study files in, figures and held-out scores out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_contracts.data import Data
from concord_contracts.errors import FitError, InputError, some
from concord_contracts.method import NO_CALL
from concord_contracts.progress import log, quietly
from concord_registry.context import Context
from concord_registry.crossvalidation.baseline import baseline_plan
from concord_registry.crossvalidation.estimates import (
    CHANCE,
    FEWEST_HELD,
    corrected_t,
    figure,
    usable,
)
from concord_registry.crossvalidation.folds import Fold, HeldOut, Plan, require_outcomes, workers
from concord_registry.documents import parse
from concord_registry.training.components import read_inputs
from concord_registry.training.roles import FEWEST_SAMPLES
from concord_registry.training.study import Study, StudySource, read_study
from concord_stats.performance import MEASURES
from concord_stats.resampling import all_cores, folds, one_thread, run_tasks

# Permutations of one fold share its scaling; more to a task would leave cores idle at the end.
PERMUTATIONS_A_TASK = 10
LEVEL = 0.05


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


@dataclass(frozen=True)
class Crossvalidation:
    """`table` has a row for each study, then one for each difference between two (`versus`).

    `scores` has every held-out sample's score and call, by study and repeat.
    """

    table: pd.DataFrame
    scores: pd.DataFrame


@one_thread()
def crossvalidate(
    context: Context,
    sources: Sequence[StudySource],
    asked: Mapping[str, int],
) -> Crossvalidation:
    scheme = parse(Scheme, asked, "the cross-validation")
    studies = _named_apart([read_study(source, context.plugins) for source in sources])
    for study in studies:
        require_outcomes(study)
    plans = [Plan(study, read_inputs(context, study)) for study in studies]
    contest = deal(plans, scheme)
    if (baseline := baseline_plan(plans)) is not None:
        contest = replace(contest, plans=[*plans, baseline])
    for plan in plans:
        log.info(f"{plan.study.file.name}: folding the {plan.folded[0]} cohort.")
        for caution in plan.cautions:
            log.warning(caution)
    with all_cores():
        results = refit(contest)
        null = permute(contest)
    return Crossvalidation(_table(contest, results, null), _scores(contest, results))


def _named_apart(studies: list[Study]) -> list[Study]:
    """Studies of one name are versions of one signature, and are often compared."""
    if not studies:
        raise InputError("No study was given.", "Give one or more.")
    names = [study.file.name for study in studies]
    labels = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names, start=1)]
    return [
        replace(study, file=study.file.model_copy(update={"name": label}))
        for study, label in zip(studies, labels, strict=True)
    ]


def _table(contest: Contest, results: list[list[HeldOut | FitError]], null: Floats) -> pd.DataFrame:
    outcomes = [contest.outcome.take(contest.held(*part)) for part in contest.parts()]
    merits = [[r.merit if isinstance(r, HeldOut) else None for r in own] for own in results]
    figures = np.array([list(map(figure, own, outcomes)) for own in merits])
    rows = [
        _identity(contest, plan) | _against_chance(contest, mine, chance) | _calls(contest, own)
        for plan, mine, chance, own in zip(contest.plans, figures, null, results, strict=True)
    ]
    for a, b in combinations(range(len(contest.plans)), 2):
        identity = _identity(contest, contest.plans[a], contest.plans[b])
        rows.append(identity | _difference(contest, figures[a] - figures[b]))
    return pd.DataFrame(rows).astype({"p": float, "refused_folds": "Int64"})


def _identity(contest: Contest, plan: Plan, versus: Plan | None = None) -> dict[str, Any]:
    return {
        "study": plan.study.file.name,
        "versus": versus and versus.study.file.name,
        "n": len(contest.samples),
        "measure": MEASURES[contest.outcome.kind],
        "basis": "apparent" if plan.cautions or (versus and versus.cautions) else "held-out",
    }


def _against_chance(contest: Contest, figures: Floats, null: Floats) -> dict[str, Any]:
    chance, p = CHANCE[contest.outcome.kind], None
    mean, reach, _ = corrected_t(figures, contest.scheme.folds)
    better = mean - reach > chance
    if len(null):
        observed = figures[: len(contest.parts(1))].mean()
        p = (1 + np.sum(null >= observed - 1e-12)) / (1 + len(null))
        # Too few permutations can never reach the level, and then the interval decides.
        if 1 / (1 + len(null)) <= LEVEL:
            better = p <= LEVEL
    return {
        "estimate": mean,
        "low": max(mean - reach, 2 * chance - 1),
        "high": min(mean + reach, 1.0),
        "p": p,
        "verdict": "better than chance" if better else "no better than chance",
    }


def _difference(contest: Contest, differences: Floats) -> dict[str, Any]:
    mean, reach, p = corrected_t(differences, contest.scheme.folds)
    verdict = "no clear difference" if p > LEVEL else "better" if mean > 0 else "worse"
    return {"estimate": mean, "low": mean - reach, "high": mean + reach, "p": p, "verdict": verdict}


def _calls(contest: Contest, results: list[HeldOut | FitError]) -> dict[str, Any]:
    """Judge the thresholds that the folds chose: the most favourable call predicts a response."""
    made = zip(contest.parts(), results, strict=True)
    fitted = [(part, result) for part, result in made if isinstance(result, HeldOut)]
    row: dict[str, Any] = {}
    if contest.outcome.kind == "response":
        held = np.concatenate([contest.held(*part) for part, _ in fitted])
        responded = contest.outcome.values[held] == 1
        called = np.concatenate([result.favourable for _, result in fitted])
        row = {
            "sensitivity": called[responded].mean(),
            "specificity": 1 - called[~responded].mean(),
        }
    return row | {"refused_folds": len(results) - len(fitted)}


def _scores(contest: Contest, results: list[list[HeldOut | FitError]]) -> pd.DataFrame:
    frames = []
    for plan, own in zip(contest.plans, results, strict=True):
        for (repeat, number), result in zip(contest.parts(), own, strict=True):
            frame = pd.DataFrame({"sample": contest.samples[contest.held(repeat, number)]})
            frame = frame.assign(study=plan.study.file.name, repeat=repeat + 1, fold=number + 1)
            if isinstance(result, HeldOut):
                made = {"score": result.score, "percentile": result.percentile, "call": result.call}
                frames.append(frame.assign(**made, reason=""))
            else:
                frames.append(
                    frame.assign(score=np.nan, percentile=np.nan, call=NO_CALL, reason=result.cause)
                )
    return pd.concat(frames, ignore_index=True)
