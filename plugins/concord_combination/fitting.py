"""Fits `combination-regression`, and judges each form of it over random half splits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr
from scipy.stats import rankdata

from concord_combination.regression import RegressionParams
from concord_combination.terms import Terms, design, terms_of
from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.diagnostics import Box, Boxes, Curves, Diagnostic, Series, Table
from concord_contracts.errors import FitError, some
from concord_contracts.method import Fit, Meaning, Metric, Youden
from concord_contracts.progress import log
from concord_stats.scaling import standardise

SYNERGY = Meaning(
    text="predicted synergy score",
    higher="a greater effect than the single drugs would add up to, not a more potent one",
)
FORMS = {False: "main effects", True: "with interactions"}


@dataclass(frozen=True)
class Trial:
    """How one form did on the test halves: each split's Spearman, and the pooled centred R2."""

    spearman: Floats
    r2: float


def try_form(x: Floats, y: Floats, orders: Positions) -> Trial:
    """Fit the design `x` on the first half of each order, and predict the second."""
    learn, test = np.split(orders, [(len(y) + 1) // 2], axis=1)
    predicted = np.array(
        [x[b] @ np.linalg.lstsq(x[a], y[a])[0] for a, b in zip(learn, test, strict=True)]
    )
    observed = y[test]
    first, second = (standardise(rankdata(values.T, axis=0)) for values in (predicted, observed))
    # Measured from zero instead of the mean, even noise would reach nearly 1.
    total = ((observed - observed.mean(axis=1, keepdims=True)) ** 2).sum()
    return Trial(
        (first * second).sum(axis=0) / (test.shape[1] - 1),
        float(1 - ((observed - predicted) ** 2).sum() / total),
    )


def fit(cohorts: Cohorts, params: RegressionParams, seed: int) -> Fit:
    panel = cohorts.training[0]
    names, y = list(panel.features), panel.y.values
    forms = _forms(panel, params)
    rng = np.random.default_rng(seed)
    orders = rng.permuted(np.tile(np.arange(len(y)), (params.splits, 1)), axis=1)
    trials = {form: try_form(design(panel.x, terms), y, orders) for form, terms in forms.items()}
    chosen = max(trials, key=lambda form: trials[form].spearman.mean())
    terms, x = forms[chosen], design(panel.x, forms[chosen])
    coefficients = np.linalg.lstsq(x, y)[0].astype(np.float64)
    # With interactions a component's slope varies, so report it at the reference's mean.
    centre = cohorts.reference.x.mean(axis=0, keepdims=True)
    slopes = (design(centre + np.eye(len(names)), terms) - design(centre, terms)) @ coefficients
    synergy = params.measures == "synergy"
    return Fit(
        state={"terms": terms, "coefficients": coefficients.tolist()},
        features=names,
        weights=dict(zip(names, slopes.tolist(), strict=True)),
        thresholds=Youden(("less-synergistic", "more-synergistic")) if synergy else Youden(),
        metrics=_metrics(trials[chosen], params.splits, chose=len(trials) > 1),
        cautions=_cautions(trials[chosen], synergy),
        diagnostics=[
            *_comparison(trials, chosen, len(y) // 2),
            *_model(names, terms, coefficients, x, panel),
        ],
        meaning=SYNERGY if synergy else None,
    )


def _forms(panel: Cohort, params: RegressionParams) -> dict[bool, Terms]:
    """Give the forms to try, by whether they have interactions."""
    wanted = [False, True] if params.interactions is None else [params.interactions]
    forms: dict[bool, Terms] = {}
    for form in wanted:
        terms = terms_of(len(panel.features), params.intercept, form)
        if (fault := _fault(panel, terms)) is None:
            forms[form] = terms
        elif forms:
            log.warning(f"Interactions were not tried. {fault.cause}")
        else:
            raise fault
    return forms


def _fault(panel: Cohort, terms: Terms) -> FitError | None:
    if len(panel.samples) < (needed := 2 * (len(terms) + 1)):
        return FitError(
            f"Fitting {len(terms)} terms on half of the samples takes {needed} in all, and there "
            f"are {len(panel.samples)}.",
            "Add samples, or use fewer components or no interactions.",
        )
    x = design(panel.x, terms)
    if np.linalg.matrix_rank(x / np.abs(x).max(axis=0).clip(1e-300), rtol=1e-9) < len(terms):
        return FitError(
            f"The terms from {some(panel.features)} are collinear on the training samples.",
            "Leave out a component that repeats the others.",
        )
    return None


def _metrics(trial: Trial, splits: int, chose: bool) -> list[Metric]:
    where = f"on the held-out halves of {splits:,} splits"
    where += ", which also chose whether to add interactions" if chose else ""
    figures = [("spearman", float(trial.spearman.mean()), "mean"), ("r2", trial.r2, "centred")]
    return [
        Metric(
            name=name,
            value=value,
            basis="apparent" if chose else "held-out",
            note=f"{how}, {where}",
        )
        for name, value, how in figures
    ]


def _cautions(trial: Trial, synergy: bool) -> list[str]:
    found = []
    if synergy:
        found.append(
            "This predicts a synergy score. It does not say how sensitive a sample is to the drugs."
        )
    if trial.r2 <= 0:
        found.append(
            "On held-out halves the regression predicts no better than their mean activity "
            f"(centred R2 {trial.r2:.2f})."
        )
    return found


def _comparison(trials: dict[bool, Trial], chosen: bool, tested: int) -> list[Diagnostic]:
    rows = []
    for form, trial in trials.items():
        r = trial.spearman
        p = stdtr(tested - 2, -r * np.sqrt((tested - 2) / np.maximum(1 - r**2, 1e-12)))
        rows.append((FORMS[form], r.mean(), trial.r2, (p <= 0.1).mean(), form == chosen))
    table = pd.DataFrame(rows, columns=["form", "spearman", "r2", "significant", "chosen"])
    note = "On the held-out halves. `significant` is the share of splits with one-sided p <= 0.1."
    boxes = [Box(label=FORMS[form], values=t.spearman.tolist()) for form, t in trials.items()]
    return [
        Table.of("Forms", table, note),
        Boxes(title="Half splits", y_label="Held-out Spearman", boxes=boxes, y_marks=[0]),
    ]


def _model(
    names: list[str], terms: Terms, coefficients: Floats, x: Floats, panel: Cohort
) -> list[Diagnostic]:
    fitted, df = x @ coefficients, len(x) - len(terms)
    residuals = panel.y.values - fitted
    se = np.sqrt(residuals @ residuals / df * (np.linalg.pinv(x) ** 2).sum(axis=1))
    table = {
        "term": [" x ".join(names[i] for i in term) or "(intercept)" for term in terms],
        "coefficient": coefficients,
        "se": se,
        "p": 2 * stdtr(df, -np.abs(coefficients) / np.maximum(se, 1e-300)),
    }
    order = np.argsort(fitted)
    points = Series(
        label="training", x=fitted[order].tolist(), y=residuals[order].tolist(), style="points"
    )
    return [
        Table.of("Coefficients", pd.DataFrame(table), "Fitted on all the training samples."),
        Curves(
            title="Residuals", x_label="Fitted", y_label="Residual", series=[points], y_marks=[0]
        ),
    ]
