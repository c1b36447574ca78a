"""Fits a dose-response curve for each sample and drug.

The curve is a sigmoid (see `sigmoid.py`) or a monotone smoothing spline. The spline minimises

    sum of (inhibition - f(log dose))^2 + penalty * integral of f''^2

over functions f whose B-spline coefficients never fall. Generalised cross-validation chooses the
penalty, as in "Multi-gene expression-based predictors for sensitivity to Vorinostat and Velcade in
non-small cell lung cancer".
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from concord_contracts.cohort import Floats, Positions
from concord_contracts.errors import FitError
from concord_contracts.progress import log, track
from concord_doses.options import Model
from concord_doses.readings import CURVE, name_curves
from concord_doses.sigmoid import fit_sigmoids, inhibition
from concord_stats.splines import Smoother

FEWEST_DOSES = 4
# The number of log doses at which each fitted curve is evaluated.
GRID = 257
# The number of curves that are fitted at once.
BATCH = 2000
# The smoothing penalties among which a spline chooses.
PENALTIES = np.logspace(6, -3, 55)


@dataclass(frozen=True)
class FittedCurves:
    """The fitted curves, with one row for each in both attributes.

    Attributes:
        curves: The drug, sample, unit, number of doses, and `lowest` and `highest` dose.
        values: Percent inhibition at `GRID` even steps of log dose, from the lowest to the highest.
    """

    curves: pd.DataFrame
    values: Floats


def log_grid(lowest: Floats, highest: Floats) -> Floats:
    """Return the log10 doses at which each curve is evaluated."""
    grid: Floats = np.linspace(np.log10(lowest), np.log10(highest), GRID, axis=-1)
    return grid


def fit_curves(treated: pd.DataFrame, model: Model) -> FittedCurves:
    """Fit every curve in the result of `as_inhibition`. Those with too few doses are left out.

    Raises:
        FitError: No curve has enough doses.
    """
    points = _pool_replicates(treated)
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
    return FittedCurves(curves.drop(columns="within"), values)


def _pool_replicates(treated: pd.DataFrame) -> pd.DataFrame:
    """Reduce the readings at each dose to a mean, a count and a sum of squares `within`.

    Fitting the means, weighted by the counts, gives the same curve as fitting the readings.
    """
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
        log.warning(f"Left out, with under {FEWEST_DOSES} doses: {name_curves(points[short])}.")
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
    # Curves with the same doses and counts share one decomposition.
    designs: dict[bytes, MonotoneSpline] = {}
    for row, means in enumerate(y):
        key = x[row].tobytes() + counts[row].tobytes()
        if key not in designs:
            designs[key] = MonotoneSpline(x[row], counts[row], grid[row])
        yield designs[key].fit(means, designs[key].penalty(means, within[row]))


class MonotoneSpline:
    """Fits curves that share their log doses `x`, and their `counts` of readings at each."""

    def __init__(self, x: Floats, counts: Floats, grid: Floats) -> None:
        self._smoother, self._counts = Smoother(x, counts), counts
        self._on_grid: Floats = self._smoother.basis(grid)
        self._residual_df = np.maximum(counts.sum() - self._smoother.df(PENALTIES), 1e-9)
        # The coefficients are written as a start of either sign plus non-negative steps, so that
        # non-negative least squares gives a spline that never falls.
        steps = np.tri(self._smoother.design.shape[1])
        self._steps = np.column_stack([-steps[:, 0], steps])

    def penalty(self, means: Floats, within: float) -> float:
        """Choose the penalty that minimises RSS / (n - df)^2 for the unconstrained spline.

        `within` is the replicates' sum of squares around their means.
        """
        fitted = self._smoother.coefficients(means, PENALTIES) @ self._smoother.design.T
        squares = (fitted - means) ** 2 @ self._counts + within
        return float(PENALTIES[np.argmin(squares / self._residual_df**2)])

    def fit(self, means: Floats, penalty: float) -> Floats:
        """Fit the mean inhibition at each dose, and return the curve on the grid."""
        root, roughness = np.sqrt(self._counts), self._smoother.roughness
        system = np.vstack([self._smoother.design * root[:, None], np.sqrt(penalty) * roughness])
        target = np.append(root * means, np.zeros(len(roughness)))
        steps, _ = nnls(system @ self._steps, target, maxiter=50 * len(self._steps))
        curve: Floats = self._on_grid @ (self._steps @ steps)
        return curve
