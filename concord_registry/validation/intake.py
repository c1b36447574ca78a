"""Reads and scores a cohort, checks it for leakage, and counts who is left out and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Flags, Floats
from concord_contracts.errors import InputError, some
from concord_contracts.progress import quietly
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.expression import read_expression, read_values, tell
from concord_registry.cohorts.load import join_clinical
from concord_registry.readers import Readers
from concord_registry.readers.sources import label
from concord_registry.signatures.path import Scored
from concord_registry.signatures.verification import Scorer
from concord_registry.validation.ancestry import Seen
from concord_registry.validation.leakage import Leakage, find_leakage
from concord_registry.validation.patients import Patients
from concord_registry.validation.profiles import Leaf, measured_leaves, profiles, transformed
from concord_registry.validation.request import Request

MOST_LEVELS = 12
CHOICES = (
    "Leave them out with --leaked exclude, or keep them with --leaked apparent, which labels the "
    "result so."
)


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
class Selection:
    """The samples that `where` and `exclude` keep, sorted so that file order changes no figure.

    `whole` has all the file's features, and `clinical` the covariates and the arm.
    """

    source: str
    received: int
    whole: Cohort
    clinical: pd.DataFrame
    covariates: pd.DataFrame
    arm: pd.Series[str] | None


@dataclass(frozen=True, eq=False)
class Intake:
    """`cohort` and `scored` cover the selection; `patients`, `leaves` and `genes` the analysed."""

    selection: Selection
    cohort: Cohort
    scored: Scored
    analysed: Flags
    flow: Flow
    leakage: Leakage
    patients: Patients
    leaves: list[Leaf]
    genes: Floats


def take_in(
    request: Request, ref: str, scorer: Scorer, seen: Sequence[Seen], readers: Readers
) -> Intake:
    selection = _select(request, scorer, readers)
    whole = selection.whole
    lead = f"{selection.source} is not an independent cohort for {ref} (leakage)."
    cohort = _values(request, lead, scorer, whole, seen, readers)
    scorer.require_sentinels(cohort)
    scored, parts = scorer.score(cohort.x), measured_leaves(scorer, cohort)
    genes = transformed(whole, parts[0].path.signature.panel)
    known, called = whole.y.known, ~np.isnan(scored.score)
    leakage = find_leakage(profiles(parts, genes), whole.digest, called, known, seen)
    if leakage.leaked and request.leaked == "refuse":
        raise leakage.refusal(lead, CHOICES)
    dropped = whole.samples.isin(leakage.samples if request.leaked == "exclude" else [])
    analysed = known & ~dropped & called
    flow = Flow(
        received=selection.received,
        excluded=selection.received - len(whole.samples),
        no_outcome=int(np.sum(~known)),
        leaked=int(dropped.sum()),
        no_call=int(np.sum(known & ~dropped & ~called)),
        analysed=int(analysed.sum()),
    )
    _require_patients(flow, selection.source, scored.reason[~called].tolist())
    patients = _patients(request, scorer, selection, scored, analysed)
    parts = [Leaf(leaf.path, leaf.measured[analysed]) for leaf in parts]
    pool = parts[0].correct(genes.to_numpy()[analysed])
    return Intake(selection, cohort, scored, analysed, flow, leakage, patients, parts, pool)


def _select(request: Request, scorer: Scorer, readers: Readers) -> Selection:
    clinical, file = Clinical(request.clinical, readers), request.expression
    # The file is read again to be scored, which says whatever bears on the scores.
    with quietly():
        whole = read_expression(file, scorer.reads, clinical.samples, scorer.units, readers=readers)
    clinical.key_to(whole.samples)
    received = len(whole.samples)
    whole = join_clinical(whole.take(whole.samples.argsort()), clinical, request)
    # The digest must not depend on what is adjusted for.
    whole = replace(whole.select(whole.features.sort_values()), covariates=None)
    covariates = _columns(clinical, request.covariates, whole.samples)
    arm = _arm(clinical, request.arm, whole.samples) if request.arm else None
    used = covariates if arm is None else covariates.assign(**{str(request.arm): arm})
    # Many cohorts' files have the same name, in folders that tell them apart.
    source = Path(*file.parts[-2:]).as_posix() if isinstance(file, Path) else label(file)
    return Selection(source, received, whole, used, covariates, arm)


def _values(
    request: Request,
    lead: str,
    scorer: Scorer,
    whole: Cohort,
    seen: Sequence[Seen],
    readers: Readers,
) -> Cohort:
    """Read what the signature reads just as scoring does, so that the scores are the same."""
    try:
        values = read_values([request.expression], scorer, readers=readers)
    except InputError as error:
        # Say this first, or the user would bridge to the cohort only to be refused then.
        known = whole.y.known
        leakage = find_leakage(whole.frame(), whole.digest, np.ones_like(known), known, seen)
        if leakage.leaked and request.leaked == "refuse":
            raise leakage.refusal(lead, f"{error.cause} Validate on other patients.") from None
        raise
    tell(values.notes)
    x = values.x[values.samples.get_indexer(whole.samples)]
    return replace(whole, features=values.features, x=x)


def _patients(
    request: Request, scorer: Scorer, selection: Selection, scored: Scored, rows: Flags
) -> Patients:
    outcome, arm = selection.whole.y.take(rows), selection.arm
    turned = request.outcome.sensitive == "low"
    return Patients(
        scorer.signature,
        scored.score[rows],
        scored.call[rows],
        outcome,
        replace(outcome, values=-outcome.values) if turned else outcome,
        selection.covariates[rows].reset_index(drop=True),
        None if arm is None else arm[rows].reset_index(drop=True),
    )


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
    texts = values.dropna().map(lambda v: f"{v:g}" if isinstance(v, float) else v)
    return texts.astype(object).reindex(samples)


def _require_few(values: pd.Series[str], lead: str) -> None:
    levels = values.value_counts(ascending=True).index
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"{lead} with {len(levels)} different values, such as {some(levels, 3)}.",
            f"Use at most {MOST_LEVELS} groups.",
        )


def _require_patients(flow: Flow, source: str, reasons: list[str]) -> None:
    if flow.analysed:
        return
    lead = (
        f"No sample of {source} is left to analyse: {flow.no_outcome} have no "
        f"outcome, {flow.leaked} leaked and {flow.no_call} got no call."
    )
    if flow.no_call:
        raise InputError(
            f"{lead} For example: {Counter(reasons).most_common(1)[0][0]}.",
            "Check the file's scale and ids. Another assay needs a version by `concord bridge`.",
        )
    remedy = "Validate on other patients." if flow.leaked else "Check the outcome's columns."
    raise InputError(lead, remedy)
