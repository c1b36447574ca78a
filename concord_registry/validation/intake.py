"""Reads and scores a cohort, checks it for leakage, and counts who is left out and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Flags
from concord_contracts.errors import InputError, some
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.expression import read_expression, read_values
from concord_registry.cohorts.loading import join_clinical
from concord_registry.cohorts.tables import label
from concord_registry.signatures.path import Scored
from concord_registry.signatures.verification import Scorer
from concord_registry.validation.leakage import Leakage, Seen, find_leakage
from concord_registry.validation.measuring import Leaf, measured_leaves, profiles, transformed
from concord_registry.validation.patients import Patients
from concord_registry.validation.request import Request

MOST_LEVELS = 12


@dataclass(frozen=True)
class Flow:
    """Each sample received is counted once: under the first reason that leaves it out."""

    received: int
    excluded: int
    no_outcome: int
    leaked: int
    no_call: int
    analysed: int


@dataclass(frozen=True, eq=False)
class Intake:
    """The fields before `flow` cover the selected samples, and the last three the analysed ones."""

    digest: str
    cohort: Cohort
    clinical: pd.DataFrame
    scored: Scored
    analysed: Flags
    flow: Flow
    leakage: Leakage
    patients: Patients
    leaves: list[Leaf]
    genes: pd.DataFrame


def take_in(request: Request, ref: str, scorer: Scorer, seen: Sequence[Seen]) -> Intake:
    clinical = Clinical(request.clinical)
    received = read_expression(request.expression, scorer.reads, clinical.samples)
    # Sorted, so that no figure depends on the order of the file.
    whole = join_clinical(received.take(received.samples.argsort()), clinical, request)
    whole = whole.select(whole.features.sort_values())
    covariates = _columns(clinical, request.covariates, whole.samples)
    arm = _arm(clinical, request.arm, whole.samples) if request.arm else None
    cohort = _values(request, ref, scorer, whole, seen)
    scored, parts = scorer.score(cohort.x), measured_leaves(scorer, cohort.x)
    genes = transformed(whole, parts[0].path.signature.panel)
    known, called = whole.y.known, ~np.isnan(scored.score)
    leakage = find_leakage(profiles(parts, genes), called, known, seen)
    if leakage.leaked and request.leaked == "refuse":
        raise leakage.refusal(
            _not_independent(request, ref),
            "Leave them out with --leaked exclude, or keep them with --leaked apparent, which "
            "labels the result so.",
        )
    dropped = whole.samples.isin(leakage.samples if request.leaked == "exclude" else [])
    analysed = known & ~dropped & called
    flow = Flow(
        received=len(received.samples),
        excluded=len(received.samples) - len(whole.samples),
        no_outcome=int(np.sum(~known)),
        leaked=int(dropped.sum()),
        no_call=int(np.sum(known & ~dropped & ~called)),
        analysed=int(analysed.sum()),
    )
    _require_patients(flow, request, scored.reason[~called].tolist())
    outcome = whole.y.take(analysed)
    turned = request.outcome.sensitive == "low"
    patients = Patients(
        scorer.signature,
        scored.score[analysed],
        scored.call[analysed],
        outcome,
        replace(outcome, values=-outcome.values) if turned else outcome,
        covariates[analysed].reset_index(drop=True),
        None if arm is None else arm[analysed].reset_index(drop=True),
    )
    used = covariates if arm is None else covariates.assign(**{str(request.arm): arm})
    digest = replace(whole, covariates=None).digest
    parts = [Leaf(leaf.path, leaf.x[analysed]) for leaf in parts]
    return Intake(
        digest, cohort, used, scored, analysed, flow, leakage, patients, parts, genes[analysed]
    )


def _not_independent(request: Request, ref: str) -> str:
    return f"{label(request.expression)} is not an independent cohort for {ref} (leakage)."


def _values(
    request: Request, ref: str, scorer: Scorer, whole: Cohort, seen: Sequence[Seen]
) -> Cohort:
    """Read what the signature reads just as scoring does, so that the scores are the same."""
    try:
        values = read_values([request.expression], scorer.reads, scorer.feature_reads)
    except InputError as error:
        # Say this first, or the user would bridge to the cohort only to be refused then.
        leakage = find_leakage(whole.frame(), np.ones_like(whole.y.known), whole.y.known, seen)
        if leakage.leaked and request.leaked == "refuse":
            remedy = f"Validate on other patients. Besides, {error.cause}"
            raise leakage.refusal(_not_independent(request, ref), remedy) from None
        raise
    x = values.x[values.samples.get_indexer(whole.samples)]
    return replace(whole, features=values.features, x=x)


def _columns(clinical: Clinical, names: Sequence[str], samples: pd.Index[str]) -> pd.DataFrame:
    columns = clinical.covariates(list(dict.fromkeys(names)), samples)
    for name, values in columns.items():
        if values.dtype == object:
            _require_few(values, f"The covariate '{name}' is text")
        elif np.isinf(values).any():
            raise InputError(
                f"The covariate '{name}' is infinite for {some(samples[np.isinf(values)])}.",
                "Give numbers, or leave the cells blank.",
            )
    return columns


def _arm(clinical: Clinical, name: str, samples: pd.Index[str]) -> pd.Series[str]:
    values = clinical.covariates([name], samples)[name]
    _require_few(values, f"The arm '{name}' is a column")
    texts = values.dropna().map(lambda v: f"{name} {v:g}" if isinstance(v, float) else v)
    return texts.astype(object).reindex(samples)


def _require_few(values: pd.Series[str], lead: str) -> None:
    levels = values.value_counts(ascending=True).index
    if len(levels) > MOST_LEVELS:
        words = levels[pd.to_numeric(levels, errors="coerce").isna()]
        raise InputError(
            f"{lead} with {len(levels)} different values, such as "
            f"{some(words if len(words) else levels, 3)}.",
            f"Use at most {MOST_LEVELS} groups. In a column of numbers, leave unknown cells blank.",
        )


def _require_patients(flow: Flow, request: Request, reasons: list[str]) -> None:
    if flow.analysed:
        return
    lead = (
        f"No sample of {label(request.expression)} is left to analyse: {flow.no_outcome} have no "
        f"outcome, {flow.leaked} leaked and {flow.no_call} got no call."
    )
    if flow.no_call:
        raise InputError(
            f"{lead} For example: {Counter(reasons).most_common(1)[0][0]}.",
            "Check the file's scale and ids, or make a version for it with `concord bridge`.",
        )
    remedy = "Validate on other patients." if flow.leaked else "Check the outcome's columns."
    raise InputError(lead, remedy)
