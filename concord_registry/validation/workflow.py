"""A validation from end to end: read, check, compute, and record before any result leaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.progress import log
from concord_registry.context import Context
from concord_registry.documents import parse
from concord_registry.ledger.versions import Version
from concord_registry.signatures.drift import drift
from concord_registry.signatures.verification import Scorer
from concord_registry.validation.activity import activity_statistics
from concord_registry.validation.ancestry import informed_thresholds, seen_by
from concord_registry.validation.intake import Intake, take_in
from concord_registry.validation.models import model_statistics
from concord_registry.validation.profiles import heaviest
from concord_registry.validation.record import record
from concord_registry.validation.request import Request
from concord_registry.validation.response import response_statistics
from concord_registry.validation.result import Validation
from concord_registry.validation.robustness import Perturbations
from concord_registry.validation.statistic import Statistic
from concord_registry.validation.survival import survival_statistics
from concord_stats.resampling import one_thread

CHANCE = {"auc": 0.5, "c_index": 0.5, "spearman": 0.0}


@one_thread()
def validate(context: Context, ref: str, asked: Mapping[str, Any]) -> Validation:
    version, scorer = context.load(ref)
    request = parse(Request, asked, "the validation")
    with context.store.reading() as transaction:
        seen = seen_by(transaction, version)
    intake = take_in(request, version.ref, scorer, seen, context.readers)
    analysed = intake.cohort.samples[intake.analysed].tolist()
    with context.store.reading() as transaction:
        intake.leakage.gaps.extend(informed_thresholds(transaction, version, analysed))
    result = record(context.store, version, _result(request, version, scorer, intake), intake)
    for warning in result.warnings:
        log.warning(warning)
    return result


def _result(request: Request, version: Version, scorer: Scorer, intake: Intake) -> Validation:
    statistics, scored = _statistics(request, scorer, intake), intake.scored
    apparent = bool(intake.leakage.leaked) and request.leaked == "apparent"
    reasons = pd.Series(scored.reason, intake.cohort.samples)[np.isnan(scored.score)]
    files = {"expression", "clinical", "map", "transform", "repeats"}
    return Validation(
        version=version.ref,
        digest=version.digest,
        state=version.state,
        source=intake.selection.source,
        cohort=intake.selection.whole.digest,
        outcome=f"{request.outcome.kind}: {', '.join(request.outcome.by_role.values())}",
        asked=request.model_dump(exclude=files, exclude_defaults=True),
        basis="apparent" if apparent else "unverified" if intake.leakage.gaps else "independent",
        flow=intake.flow,
        statistics=statistics,
        leakage=intake.leakage,
        warnings=_warnings(scorer, intake, statistics[0], apparent),
        patients=intake.patients,
        expression=heaviest(intake.leaves),
        no_calls={str(sample): reason for sample, reason in reasons.items()},
    )


def _statistics(request: Request, scorer: Scorer, intake: Intake) -> list[Statistic]:
    patients = intake.patients
    by_kind = {
        "response": response_statistics(patients),
        "survival": survival_statistics(patients, request.landmarks),
        "activity": activity_statistics(patients),
    }
    own = list(by_kind[patients.outcome.kind])
    perturbed = Perturbations(scorer, intake.leaves, patients, own[0])
    return [
        *own,
        *model_statistics(patients),
        *perturbed.random_signatures(intake.genes),
        *perturbed.dropout(),
    ]


def _warnings(scorer: Scorer, intake: Intake, headline: Statistic, apparent: bool) -> list[str]:
    leakage, scored, warnings = intake.leakage, intake.scored, []
    if leakage.leaked:
        lead = "These figures are apparent." if apparent else "Leaked samples were left out."
        warnings.append(f"{lead} {leakage.summary()}")
    if headline.high is not None and headline.high < CHANCE[headline.name]:
        warnings.append(
            "The score runs against its declared direction in this cohort, and was not flipped. "
            "Check that the outcome is coded the right way round."
        )
    if filled := int(np.sum(scored.reason[intake.analysed] != "")):
        warnings.append(f"{filled} sample(s) lack some features, which took the reference mean.")
    if drifted := drift(scorer, intake.cohort.x, scored):
        warnings.append(drifted)
    return warnings + leakage.warnings
