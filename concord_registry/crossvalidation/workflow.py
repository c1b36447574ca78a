"""Cross-validation from end to end: study files in, figures and held-out scores out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats
from concord_contracts.errors import FitError, InputError
from concord_contracts.method import NO_CALL
from concord_contracts.progress import log
from concord_registry.context import Context
from concord_registry.crossvalidation.baseline import baseline_plan
from concord_registry.crossvalidation.estimates import CHANCE, corrected_t, figure
from concord_registry.crossvalidation.folds import HeldOut, Plan, require_outcomes
from concord_registry.crossvalidation.splits import Contest, Scheme, deal, permute, refit
from concord_registry.documents import parse
from concord_registry.training.components import read_inputs
from concord_registry.training.study import Study, StudySource, read_study
from concord_stats.performance import MEASURES
from concord_stats.resampling import all_cores, one_thread

LEVEL = 0.05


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
