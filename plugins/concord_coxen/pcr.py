"""Steps 3 and 4 of `coxen-pcr`: fit models of growing size, and choose one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import eigh

from concord_contracts.cohort import Cohort, Cohorts, Flags, Floats
from concord_contracts.diagnostics import Curves, Diagnostic, Series
from concord_contracts.method import Fit, Metric
from concord_coxen.folding import out_of_fold
from concord_coxen.markers import (
    UNCHECKED,
    choose_panel,
    marker_tables,
    partners,
    select_markers,
    survivors,
)
from concord_coxen.params import PcrParams
from concord_stats.linear import linear_state
from concord_stats.performance import MEASURES, performance


def pcr_path(x: Floats, y: Floats, components: int) -> tuple[Floats, Floats]:
    """Regress `y` on the first 1..`components` principal components of the first 1..p columns.

    Gives weights as features x sizes x components, and intercepts as sizes x components.
    A count beyond the rank repeats the model of full rank.
    """
    (n, p), mean = x.shape, x.mean(axis=0)
    x = x - mean
    narrow = min(n, p)
    scatter, xy = x[:, :narrow].T @ x[:, :narrow], x.T @ (y - y.mean())
    gram = x[:, :narrow] @ x[:, :narrow].T if p > n else None
    weights = np.zeros((p, p, components))
    for k in range(1, p + 1):
        # Decompose whichever cross-product is smaller.
        if gram is not None and k > n:
            gram += np.outer(x[:, k - 1], x[:, k - 1])
            variances, scores = _leading(gram, components)
            axes = x[:, :k].T @ scores / np.sqrt(variances)
        else:
            variances, axes = _leading(scatter[:k, :k], components)
        steps = np.zeros((k, components))
        steps[:, : len(variances)] = axes * (xy[:k] @ axes / variances)
        weights[:k, k - 1] = steps.cumsum(axis=1)
    return weights, y.mean() - np.tensordot(mean, weights, axes=1)


def _leading(square: Floats, count: int) -> tuple[Floats, Floats]:
    size = len(square)
    largest = max(size - count, 0), size - 1
    values, vectors = eigh(square, subset_by_index=largest, check_finite=False)
    real = values > max(values[-1], 0) * 1e-10
    return values[real][::-1], vectors[:, real][:, ::-1]


@dataclass(frozen=True)
class _Models:
    markers: pd.DataFrame
    weights: Floats
    intercepts: Floats

    @property
    def survivors(self) -> "pd.Index[str]":
        return survivors(self.markers)

    def predict(self, cohort: Cohort) -> Floats:
        return np.tensordot(cohort.select(self.survivors).x, self.weights, axes=1) + self.intercepts


def _fit_models(
    panel: Cohort, others: list[Cohort], params: PcrParams, rng: np.random.Generator
) -> _Models:
    markers = select_markers(panel, others, params, rng)
    x = panel.select(survivors(markers)).x
    return _Models(markers, *pcr_path(x, panel.y.values, params.max_components))


def _predict_fold(
    shared: tuple[Cohort, list[Cohort], PcrParams, int], held: Flags, rng: np.random.Generator
) -> Floats:
    panel, others, params, sizes = shared
    rest = panel.take(~held)
    predictions = _fit_models(rest, others, params, rng).predict(panel.take(held))
    # A fold with fewer survivors repeats its largest model.
    return predictions.take(np.arange(sizes), axis=1, mode="clip")


def choose_model(merit: Floats, window: int) -> tuple[int, int]:
    """Give the size and component count at the middle of the best run of `window` sizes.

    Averaging keeps a lone peak from winning. Ties go to the smaller model.
    """
    window = min(window, len(merit))
    smoothed = sliding_window_view(merit, window, axis=0).mean(axis=-1)
    start, column = np.unravel_index(np.argmax(smoothed), smoothed.shape)
    return int(start) + window // 2 + 1, int(column) + 1


def fit(cohorts: Cohorts, params: PcrParams, seed: int) -> Fit:
    number, panels = choose_panel(cohorts, params)
    panel, others = cohorts.training[number].select(cohorts.shared(number)), partners(cohorts)
    models = _fit_models(panel, others, params, np.random.default_rng(seed))
    if cohorts.tuning is None:
        outcome, shared = panel.y, (panel, others, params, len(models.survivors))
        predictions = out_of_fold(_predict_fold, shared, outcome, params.folds, seed)
    else:
        outcome, predictions = cohorts.tuning.y, models.predict(cohorts.tuning)
    merit = performance(predictions.reshape(len(predictions), -1), outcome)
    merit = merit.reshape(predictions.shape[1:])
    size, components = choose_model(merit, params.window)
    chosen = (size - 1, components - 1)
    features, weights = list(models.survivors[:size]), models.weights[:size, *chosen]
    measure = MEASURES[outcome.kind]
    figure = Metric(
        name=measure,
        value=merit[chosen],
        basis="apparent",
        note="out of fold on the training cohort, which chose the model's size",
    )
    return Fit(
        state=linear_state(weights, models.intercepts[chosen]),
        features=features,
        weights=dict(zip(features, weights.tolist(), strict=True)),
        out_of_fold=None if cohorts.tuning else predictions[:, *chosen],
        panel=number,
        metrics=[] if cohorts.tuning else [figure],
        cautions=[] if others else [UNCHECKED],
        diagnostics=_diagnostics(panels, models, merit, measure, size, components),
    )


def _diagnostics(
    panels: pd.DataFrame, models: _Models, merit: Floats, measure: str, size: int, components: int
) -> list[Diagnostic]:
    sizes = np.arange(1.0, len(merit) + 1).tolist()
    curves = Curves(
        title="Choice of model",
        note=f"{size} markers and {components} component(s) were chosen on these figures, "
        "so they are apparent.",
        x_label="Markers in the model",
        y_label=measure,
        series=[
            Series(label=f"{count} component(s)", x=sizes, y=column.tolist())
            for count, column in enumerate(merit.T, start=1)
        ],
        x_marks=[size],
    )
    return [curves, *marker_tables(models.markers, panels)]
