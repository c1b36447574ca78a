"""Fits `endorse`: find the gene sets, then fit the Cox model on their enrichment."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Cohorts, Floats, Outcome, Positions
from concord_contracts.diagnostics import Diagnostic, Table
from concord_contracts.errors import FitError, some
from concord_contracts.method import Fit, Metric, Thresholds
from concord_endorse.evidence import Evidence
from concord_endorse.genesets import Genes, measured_sets
from concord_endorse.method import centred
from concord_endorse.params import EndorseParams
from concord_endorse.search import Problem, Scaler, Selection, refitted, search
from concord_endorse.ssgsea import enrichment
from concord_stats.performance import follow_up, performance
from concord_stats.scaling import moments

RISK_GROUPS = Thresholds(cuts=[1, 2], calls=["low", "medium", "high"])
FEWEST_EVENTS = 10
# Where the likelihood has no maximum, lifelines stops quietly at a log hazard ratio of 10 per SD or
# more. No real one comes near this limit.
RUNAWAY = 5
# Warning filters belong to the process, and `crossvalidate` fits on several threads.
_FILTERS = threading.Lock()


@dataclass(frozen=True)
class _Found:
    sets: dict[str, Positions]
    metrics: Sequence[Metric] = ()
    cautions: Sequence[str] = ()
    diagnostics: Sequence[Diagnostic] = ()


def fit(cohorts: Cohorts, params: EndorseParams, seed: int) -> Fit:
    features = cohorts.shared()
    training = _on(cohorts.training[0], features)
    _check_events(training.y, params)
    found = _find(training, params, seed)
    if any(len(columns) == len(features) for columns in found.sets.values()):
        raise FitError(
            f"The gene set holds all {len(features)} measured genes, so none is left to rank it "
            "against.",
            "Give the whole expression matrix, not the set's genes alone.",
        )
    scores = enrichment(training.x, list(found.sets.values()), params.exponent)
    model = cox_model(scores, training.y)
    coefficients = model["coefficient"].to_numpy()
    weights, sets = np.zeros(len(features)), []
    for (name, columns), coefficient in zip(found.sets.items(), coefficients, strict=True):
        weights[columns] += coefficient / len(columns)
        sets.append({"name": name, "genes": columns.tolist(), "coefficient": float(coefficient)})
    members = np.unique(np.concatenate(list(found.sets.values())))
    state = {"exponent": params.exponent, "sets": sets}
    return Fit(
        state=centred(state, _on(cohorts.reference, features).x),
        features=list(features),
        weights=dict(zip(features[members], weights[members].tolist(), strict=True)),
        thresholds=RISK_GROUPS,
        metrics=[*found.metrics, *_apparent(scores @ coefficients, training.y)],
        cautions=[*found.cautions, *_cautions(model, params)],
        diagnostics=[_model_table(found, model), *found.diagnostics],
    )


def _on(cohort: Cohort, features: pd.Index[str]) -> Cohort:
    # At full size a needless copy is a tenth of the memory used.
    return cohort if cohort.features.equals(features) else cohort.select(features)


def _check_events(outcome: Outcome, params: EndorseParams) -> None:
    events = int(follow_up(outcome)[1].sum())
    needed = FEWEST_EVENTS if params.genes else max(FEWEST_EVENTS, params.folds)
    if events < needed:
        raise FitError(
            f"The training cohort has {events} event(s) in '{outcome.label}', and it takes "
            f"{needed}.",
            "Add patients or follow-up." if events < FEWEST_EVENTS else "Lower `folds`.",
        )


def _find(training: Cohort, params: EndorseParams, seed: int) -> _Found:
    if params.genes is not None:
        return _given(training, params.genes, params.min_coverage)
    if params.gene_sets is not None:
        sets = measured_sets(params.gene_sets.path, training.features, params.min_set_size)
        return _search_sets(training, sets, params, seed)
    return _search_genes(training, params, seed)


def _given(training: Cohort, listed: Sequence[str], min_coverage: float) -> _Found:
    genes, names = Genes(training.features), list(dict.fromkeys(listed))
    absent = [name for name in names if genes.column(name) is None]
    lacks = (
        f"{len(absent)} of the {len(names)} given genes are absent or constant, and are not "
        f"scored: {some(absent, 10)}."
    )
    if (len(names) - len(absent)) / len(names) < min_coverage:
        raise FitError(
            f"{lacks} The cohort has ids such as {some(training.features, 3)}.",
            "Check the ids, or accept the loss with `min_coverage`.",
        )
    return _Found({"given": genes.columns(names)}, cautions=[lacks] if absent else [])


def _search_genes(training: Cohort, params: EndorseParams, seed: int) -> _Found:
    parts = search(Problem.of(training.x, training, params), seed)
    scaler = Scaler(training.x)

    def risk(part: Selection) -> Floats:
        x = scaler.held_out(part.held)
        if not 0 < len(part.chosen) < x.shape[1]:
            return np.zeros(len(x))
        return enrichment(x, [part.chosen], params.exponent)[:, 0]

    evidence = Evidence(parts, risk, training.y, list(training.features), "gene", params)
    sets = {"consensus": evidence.consensus}
    return _Found(sets, evidence.metrics(), evidence.cautions(), evidence.diagnostics())


def _search_sets(
    training: Cohort, sets: dict[str, Positions], params: EndorseParams, seed: int
) -> _Found:
    # Sets that are the same on this platform would split one vote, and cannot share a Cox model.
    names = sorted({sets[name].tobytes(): name for name in reversed(sets)}.values())
    scores = enrichment(training.x, [sets[name] for name in names], params.exponent)
    parts = search(Problem.of(scores, training, params), seed)

    def risk(part: Selection) -> Floats:
        if not len(part.chosen):
            return np.zeros(part.held.sum())
        return refitted(scores[:, part.chosen], training.y, part.held)[part.held]

    evidence = Evidence(parts, risk, training.y, names, "gene set", params)
    kept = {names[column]: sets[names[column]] for column in evidence.consensus}
    return _Found(kept, evidence.metrics(), evidence.cautions(), evidence.diagnostics())


def cox_model(scores: Floats, outcome: Outcome) -> pd.DataFrame:
    """Fit the unpenalised model, with Efron's ties. Gives a row for each column of `scores`."""
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError, ConvergenceWarning

    failure = FitError(
        "The Cox model on the enrichment scores has no solution: they are constant or collinear, "
        "or they order the events perfectly.",
        "Add patients, or use other or fewer gene sets.",
    )
    if (np.ptp(scores, axis=0) == 0).any():
        raise failure
    (mean, sd), (time, event) = moments(scores), follow_up(outcome)
    frame = pd.DataFrame((scores - mean) / sd).add_prefix("z").assign(time=time, event=event)
    try:
        with _FILTERS, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            summary = CoxPHFitter().fit(frame, "time", "event").summary.reset_index()
    except ConvergenceError:
        raise failure from None
    if not ((summary["coef"].abs() < RUNAWAY) & (summary["se(coef)"] < RUNAWAY)).all():
        raise failure
    columns = {
        "coefficient": summary["coef"] / sd,
        "hazard_ratio_per_sd": summary["exp(coef)"],
        "low": summary["exp(coef) lower 95%"],
        "high": summary["exp(coef) upper 95%"],
        "p": summary["p"],
    }
    return pd.DataFrame(columns)


def _apparent(risk: Floats, outcome: Outcome) -> list[Metric]:
    value, note = float(performance(-risk, outcome)), "of the final model, on its training cohort"
    if np.isnan(value):
        return []
    return [Metric(name="training_c_index", value=value, basis="apparent", note=note)]


def _cautions(model: pd.DataFrame, params: EndorseParams) -> list[str]:
    coefficient, p = model["coefficient"].iloc[0], model["p"].iloc[0]
    if params.genes is not None and p > 0.05:
        return [f"The given genes predict the outcome no better than chance (p = {p:.2g})."]
    if params.genes is None and params.gene_sets is None and coefficient <= 0:
        raise FitError(
            "The consensus genes were chosen for raising the risk, but their enrichment does not.",
            "The data hold no stable signal: add patients, or check the outcome.",
        )
    return []


def _model_table(found: _Found, model: pd.DataFrame) -> Table:
    sets = pd.DataFrame({"set": list(found.sets), "genes": list(map(len, found.sets.values()))})
    note = "Fitted on the training cohort, so the 95% intervals and p-values are apparent."
    return Table.of("Cox model", sets.join(model), note)
