"""Fits `ridge`."""

import numpy as np

from concord_contracts.cohort import Cohorts, Floats
from concord_contracts.diagnostics import Curves, Series
from concord_contracts.method import Fit, Meaning, Metric
from concord_linear.params import RidgeParams
from concord_linear.solving import Spectrum
from concord_stats.linear import linear_state
from concord_stats.performance import MEASURES, performance

RESPONSE = Meaning(text="predicted response", higher="more likely to respond")


def fit(cohorts: Cohorts, params: RidgeParams) -> Fit:
    panel = cohorts.training[0].select(cohorts.shared())
    y, mean = panel.y.values, panel.x.mean(axis=0)
    centred = panel.x - mean
    spectrum = Spectrum.of(centred)
    penalties = spectrum.penalties if params.penalty is None else np.array([params.penalty])
    residuals = spectrum.left_out(y, penalties)
    errors = (residuals**2).mean(axis=0)
    best = int(errors.argmin())
    weights = spectrum.dual(y, penalties[best]) @ centred
    # Leaving a sample out moves the mean away from it, which would rank weak predictions backwards.
    left_out = y - residuals[:, best] + (y - y.mean()) / (len(y) - 1)
    figure = Metric(
        name=MEASURES[panel.y.kind],
        value=float(performance(left_out, panel.y)),
        basis="apparent" if params.penalty is None else "held-out",
        note="leave-one-out on the training cohort"
        + (", which chose the penalty" if params.penalty is None else ""),
    )
    useless = errors[best] >= y.var() * (len(y) / (len(y) - 1)) ** 2
    features = panel.features.tolist()
    return Fit(
        state=linear_state(weights, y.mean() - mean @ weights)
        | {"penalty": float(penalties[best])},
        features=features,
        weights=dict(zip(features, weights.tolist(), strict=True)),
        out_of_fold=left_out,
        metrics=[figure],
        cautions=["Left out in turn, samples are predicted no better than by the others' mean."]
        if useless
        else [],
        diagnostics=[_curve(penalties, errors, best)] if params.penalty is None else [],
        meaning=RESPONSE if panel.y.kind == "response" else None,
    )


def _curve(penalties: Floats, errors: Floats, best: int) -> Curves:
    return Curves(
        title="Choice of penalty",
        note=f"The error is least at a penalty of {penalties[best]:.3g}.",
        x_label="Penalty",
        y_label="Mean squared error",
        series=[Series(label="leave-one-out", x=penalties.tolist(), y=errors.tolist())],
        log_x=True,
        x_marks=[penalties[best]],
    )
