"""Fits every sample's curve for every drug."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats, Positions
from concord_contracts.errors import FitError
from concord_contracts.progress import log, track
from concord_doses.options import Model
from concord_doses.readings import CURVE, where
from concord_doses.sigmoid import fit_sigmoids, inhibition
from concord_doses.spline import MonotoneSpline

FEWEST_DOSES = 4
GRID = 257
BATCH = 2000


@dataclass(frozen=True)
class Fitted:
    """A row of `curves` and of `values` for each curve.

    `values` is percent inhibition at even steps of log dose, from its `lowest` to its `highest`.
    """

    curves: pd.DataFrame
    values: Floats


def log_grid(lowest: Floats, highest: Floats) -> Floats:
    grid: Floats = np.linspace(np.log10(lowest), np.log10(highest), GRID, axis=-1)
    return grid


def fit_curves(treated: pd.DataFrame, model: Model) -> Fitted:
    points = _points(treated)
    curves = points.groupby(CURVE, as_index=False).agg(
        unit=("unit", "first"),
        doses=("dose", "size"),
        lowest=("dose", "min"),
        highest=("dose", "max"),
        within=("within", "sum"),
    )
    columns = np.array([np.log10(points["dose"]), points["mean"], points["count"]])
    values = np.empty((len(curves), GRID))
    batches = list(_batches(curves["doses"].to_numpy()))
    for rows, cells in track(batches, len(batches), "Fitting curves"):
        x, y, counts = columns.take(cells, axis=1)
        batch = curves.iloc[rows]
        grid = log_grid(batch["lowest"].to_numpy(), batch["highest"].to_numpy())
        if model == "spline":
            values[rows] = list(_splines(x, y, counts, batch["within"].to_numpy(), grid))
        else:
            values[rows] = inhibition(fit_sigmoids(x, y, counts, model == "sigmoid"), grid)
    return Fitted(curves.drop(columns="within"), values)


def _points(treated: pd.DataFrame) -> pd.DataFrame:
    """Pool the readings at each dose, which leaves a least-squares fit as it is."""
    points = treated.groupby([*CURVE, "dose"], as_index=False).agg(
        unit=("unit", "first"),
        mean=("inhibition", "mean"),
        count=("inhibition", "size"),
        variance=("inhibition", "var"),
    )
    points["within"] = points["variance"].fillna(0) * (points["count"] - 1)
    short = points.groupby(CURVE)["dose"].transform("size") < FEWEST_DOSES
    if short.all():
        raise FitError(
            f"No curve has the {FEWEST_DOSES} doses above 0 that a fit needs.",
            "Check --dose-column, and that a sample's id is the same at every dose.",
        )
    if short.any():
        log.warning(f"Left out, with under {FEWEST_DOSES} doses: {where(points[short])}.")
    return points[~short]


def _batches(doses: Positions) -> Iterator[tuple[Positions, Positions]]:
    """Group curves by their number of doses. Give their rows, and the rows of their points."""
    starts = doses.cumsum() - doses
    for size in np.unique(doses):
        rows = np.flatnonzero(doses == size)
        for batch in np.split(rows, range(BATCH, len(rows), BATCH)):
            yield batch, starts[batch, None] + np.arange(size)


def _splines(
    x: Floats, y: Floats, counts: Floats, within: Floats, grid: Floats
) -> Iterator[Floats]:
    designs: dict[bytes, MonotoneSpline] = {}
    for row, means in enumerate(y):
        if (key := x[row].tobytes() + counts[row].tobytes()) not in designs:
            designs[key] = MonotoneSpline(x[row], counts[row], grid[row])
        yield designs[key].fit(means, designs[key].penalty(means, within[row]))
