"""The score and the call in regression models: alone, with covariates, and against treatment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from concord_contracts.cohort import Outcome
from concord_registry.stats.findings import Patients, Statistic
from concord_registry.stats.outcomes import Z, nobody_called
from concord_registry.stats.regression import Regression, independent_columns, regress

EFFECTS = {
    "response": ("odds_ratio", "Odds ratio"),
    "survival": ("hazard_ratio", "Hazard ratio"),
    "activity": ("slope", "Slope"),
}
SCORE = "score, per SD"
CASES_PER_TERM = 10


@dataclass(frozen=True)
class Model:
    """A fit on the complete rows. `terms` are the positions of the columns that it could use."""

    n: int
    terms: Sequence[int] = ()
    fit: Regression | None = None
    note: str = ""


def model_statistics(patients: Patients) -> Iterator[Statistic]:
    name, label = EFFECTS[patients.outcome.kind]
    score, calls = _score_term(patients), _call_terms(patients)
    for terms in [calls] if patients.by_class else [score, calls]:
        yield from _effects(name, label, terms, _fit(terms, patients.observed))
    if patients.call_obstacle:
        yield Statistic(name, label, "between calls", patients.n, note=patients.call_obstacle)
    else:
        for call, members in patients.groups.items():
            if not members.any():
                yield Statistic(name, label, call, 0, note=nobody_called(call))
    if len(patients.covariates.columns):
        yield from _adjusted(patients, score, calls)
    if patients.arm is not None:
        yield from _interaction(patients, patients.arm, calls)


def _score_term(patients: Patients) -> pd.DataFrame:
    """Scale the score by the reference's SD, so that an effect means the same in every cohort."""
    spread = patients.linear(np.array(patients.signature.reference.scores)).std(ddof=1)
    return pd.DataFrame({SCORE: patients.linear(patients.score) / spread})


def _call_terms(patients: Patients) -> pd.DataFrame:
    present = [call for call, members in patients.groups.items() if members.any()]
    return _indicators(pd.Series(patients.call), present, "")


def _indicators(values: pd.Series[str], levels: Sequence[str], prefix: str) -> pd.DataFrame:
    columns = {
        f"{prefix}{level} vs {levels[0]}": (values == level).astype(float).where(values.notna())
        for level in levels[1:]
    }
    return pd.DataFrame(columns, index=values.index)


def _levels(values: pd.Series[str]) -> list[str]:
    """List the levels, commonest first: the first is the baseline for the others."""
    counts = values.value_counts().sort_index()
    return list(counts.sort_values(ascending=False, kind="stable").index)


def _covariate_terms(covariates: pd.DataFrame) -> pd.DataFrame:
    parts: list[pd.DataFrame | pd.Series[float]] = []
    for name, values in covariates.items():
        if values.dtype != object:
            parts.append(values)
        elif values.nunique() > 1:
            parts.append(_indicators(values, _levels(values), f"{name}: "))
        else:
            # One level gives no indicator. A column of zeros keeps it in the report, and
            # still leaves out the patients who lack it.
            parts.append(values.map(lambda _: 0.0, na_action="ignore"))
    return pd.concat(parts, axis=1)


def _fit(terms: pd.DataFrame, outcome: Outcome) -> Model:
    complete = terms.notna().all(axis=1).to_numpy()
    x, outcome, n = terms.to_numpy(float)[complete], outcome.take(complete), int(complete.sum())
    if not n:
        return Model(0, note="no patient has a value in every column of the model")
    cases, noun = _cases(outcome)
    kept = independent_columns(x)
    if cases <= len(kept):
        return Model(n, note=f"{cases} {noun} cannot support {max(len(kept), 1)} term(s)")
    few = cases < CASES_PER_TERM * len(kept)
    note = f"only {cases} {noun}" if few else ""
    return Model(n, kept, regress(x[:, kept], outcome) if kept else None, note)


def _cases(outcome: Outcome) -> tuple[int, str]:
    """Count the cases that limit a model's number of terms, and say what they are."""
    if outcome.event is not None:
        return int(outcome.event.sum()), "event(s)"
    if outcome.kind == "activity":
        return len(np.unique(outcome.values)) - 1, "distinct step(s)"
    responders = int(outcome.values.sum())
    return min((responders, "responder(s)"), (len(outcome.values) - responders, "non-responder(s)"))


def _effects(name: str, label: str, terms: pd.DataFrame, model: Model) -> Iterator[Statistic]:
    for position, term in enumerate(terms.columns):
        about, fit = (name, label, str(term), model.n), model.fit
        if fit is None or position not in model.terms:
            why = "it is constant, or follows from the other terms"
            yield Statistic(*about, note=model.note if fit is None and model.note else why)
            continue
        i = model.terms.index(position)
        effect = np.array([fit.coefficient[i], fit.low[i], fit.high[i]])
        with np.errstate(over="ignore"):
            estimate, low, high = np.exp(effect) if name.endswith("ratio") else effect
        if np.isfinite(high):
            yield Statistic(*about, estimate, low, high, fit.p[i], model.note)
        else:
            why = "no finite estimate, as when a group has a single outcome"
            yield Statistic(*about, note=why)


def _comparison(name: str, label: str, full: Model, nested: Model) -> Statistic:
    if full.fit is None or nested.fit is None or len(full.terms) <= len(nested.terms):
        why = full.note if full.fit is None else ""
        return Statistic(name, label, "", full.n, note=why or "the two models do not differ")
    p = full.fit.p_against(nested.fit)
    note = "likelihood-ratio test" if np.isfinite(p) else "the model does not converge"
    return Statistic(name, label, "", full.n, p=p, note=note)


def _adjusted(patients: Patients, score: pd.DataFrame, calls: pd.DataFrame) -> Iterator[Statistic]:
    name, label = EFFECTS[patients.outcome.kind]
    name, label = f"adjusted_{name}", f"Adjusted {label.lower()}"
    covariates, outcome = _covariate_terms(patients.covariates), patients.observed
    # Covariates come first, so that a term which only repeats one is the one left out.
    with_score, with_calls = (pd.concat([covariates, own], axis=1) for own in (score, calls))
    width = covariates.shape[1]
    if patients.by_class:
        model = _fit(with_calls, outcome)
        effects = list(_effects(name, label, with_calls, model))
        yield from effects[width:] + effects[:width]
        added = "added_value", "The call adds to the covariates"
        yield _comparison(*added, model, _fit(covariates, outcome))
        return
    model = _fit(with_score, outcome)
    effects = list(_effects(name, label, with_score, model))
    yield effects[width]
    yield from list(_effects(name, label, with_calls, _fit(with_calls, outcome)))[width:]
    yield from effects[:width]
    added = "added_value", "The score adds to the covariates"
    yield _comparison(*added, model, _fit(covariates, outcome))
    yield from _correlations(patients)


def _correlations(patients: Patients) -> Iterator[Statistic]:
    score = pd.Series(patients.score)
    for name, values in patients.covariates.items():
        known = values.dropna()
        columns = {str(name): known}
        if known.dtype == object:
            levels = _levels(known)
            levels = levels[1:] if len(levels) == 2 else levels
            columns = {f"{name}: {level}": (known == level) * 1.0 for level in levels}
        for of, column in columns.items():
            about = ("covariate_correlation", "Spearman with the score", of, len(column))
            scores = score[column.index]
            if len(column) < 4 or column.nunique() < 2 or scores.nunique() < 2:
                yield Statistic(*about, note="it takes four patients, and values that differ")
                continue
            test = spearmanr(scores, column)
            rho = float(test.statistic)
            # Bonett and Wright's variance of Fisher's z for ranks.
            margin = Z * np.sqrt((1 + rho**2 / 2) / (len(column) - 3))
            z = np.arctanh(np.clip(rho, -1 + 1e-15, 1 - 1e-15))
            low, high = np.tanh([z - margin, z + margin])
            yield Statistic(*about, rho, low, high, float(test.pvalue))


def _interaction(
    patients: Patients, arm: pd.Series[str], calls: pd.DataFrame
) -> Iterator[Statistic]:
    about = "interaction", "Treatment-by-call interaction"
    arms = _indicators(arm, sorted(arm.dropna().unique()), "arm ")
    if patients.call_obstacle or arms.empty:
        why = patients.call_obstacle or "there are not two arms"
        yield Statistic(*about, "", int(arm.count()), note=why)
        return
    main = pd.concat([arms, calls], axis=1)
    products = [arms.mul(column, axis=0) for _, column in calls.items()]
    full = _fit(pd.concat([main, *products], axis=1), patients.observed)
    yield _comparison(*about, full, _fit(main, patients.observed))
    name, label = EFFECTS[patients.outcome.kind]
    for call, members in patients.groups.items():
        if members.any():
            terms = arms[members].add_prefix(f"if {call}: ")
            model = _fit(terms, patients.observed.take(members))
            yield from _effects(f"treatment_{name}", f"Treatment {label.lower()}", terms, model)
