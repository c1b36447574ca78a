"""What is read off the fitted curves: GI values, area, and the MiPP paper's classes."""

import numpy as np
import pandas as pd

from concord_contracts.cohort import Flags, Floats
from concord_contracts.errors import InputError, some
from concord_contracts.progress import log
from concord_doses.curves import GRID, Fitted

LEVELS = (30, 50, 70)
CLASSES = ("strongly sensitive", "sensitive", "intermediate", "resistant")
SENSITIVE = {"strongly sensitive": 1, "sensitive": 1, "resistant": 0}
CRITERION_SHARE = 0.25


def measure(fitted: Fitted) -> pd.DataFrame:
    """Add each GI value, which if censored is the end of the tested range, and the area."""
    measures, values = fitted.curves.copy(), fitted.values
    lowest, highest = measures["lowest"].to_numpy(), measures["highest"].to_numpy()
    for level in LEVELS:
        ends = [values[:, 0] > level, values[:, -1] < level]
        inside = lowest * (highest / lowest) ** _crossing(values, level)
        measures[f"gi{level}"] = np.select(ends, [lowest, highest], inside.clip(lowest, highest))
        measures[f"gi{level}_censored"] = np.select(ends, ["below", "above"], "no")
    measures["log10_gi50"] = np.log10(measures["gi50"])
    measures["area"] = np.trapezoid(values.clip(0, 100), axis=1) / (100 * (GRID - 1))
    return measures


def _crossing(values: Floats, level: float) -> Floats:
    """Give the share of its range at which each curve first reaches the level."""
    rows, after = np.arange(len(values)), np.argmax(values >= level, axis=1).clip(1)
    under, over = values[rows, after - 1], values[rows, after]
    part = ((level - under) / np.maximum(over - under, 1e-12)).clip(0, 1)
    share: Floats = (after - 1 + part) / (GRID - 1)
    return share


def classify(
    measures: pd.DataFrame, treated: pd.DataFrame, criterion: float | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add each curve's class at its drug's criterion dose, and give a summary of the drugs."""
    if criterion is not None and measures["drug"].nunique() > 1:
        raise InputError("A criterion dose belongs to one drug.", "Choose it with --drugs.")
    tested, parts, rows = treated.groupby("drug")["dose"].unique().to_dict(), [], []
    for drug, curves in measures.groupby("drug"):
        doses = np.sort(tested[drug])
        if criterion is not None and not doses[0] <= criterion <= doses[-1]:
            raise InputError(
                f"The criterion dose {criterion:g} is outside the tested range.",
                f"Give one from {doses[0]:g} to {doses[-1]:g}, not logged.",
            )
        dose = criterion or _criterion(curves, doses)
        classes = pd.Series(_classes(curves, dose), curves.index).where(lambda c: c != "")
        parts.append(classes)
        rows.append(
            {"drug": drug, "curves": len(curves)}
            | {"criterion": dose, "unit": curves["unit"].iloc[0]}
            | {name: int(classes.str.endswith(name, na=False).sum()) for name in CLASSES[1:]}
        )
    summary, classes = pd.DataFrame(rows), pd.concat(parts)
    if unclassed := summary["drug"][summary["criterion"].isna()].tolist():
        log.warning(
            f"{len(unclassed)} drug(s) have no classes, as no tested dose halves the growth of a "
            f"quarter of the lines: {some(unclassed)}. Train on the area, or state --criterion."
        )
    sensitive = classes.map(SENSITIVE).astype("Int64")
    return measures.assign(**{"class": classes}, sensitive=sensitive), summary


def _criterion(curves: pd.DataFrame, doses: Floats) -> float:
    """Give the lowest tested dose that inhibits a quarter of the lines by over half, or NaN."""
    enough = (dose for dose in doses if _under(curves, 50, dose).mean() >= CRITERION_SHARE)
    return float(next(enough, np.nan))


def _under(curves: pd.DataFrame, level: int, dose: float) -> Flags:
    """Flag the GI values that are known to be under the dose."""
    gi, censored = curves[f"gi{level}"].to_numpy(), curves[f"gi{level}_censored"].to_numpy()
    return np.where(censored == "no", gi < dose, (censored == "below") & (gi <= dose))


def _over(curves: pd.DataFrame, level: int, dose: float) -> Flags:
    gi, censored = curves[f"gi{level}"].to_numpy(), curves[f"gi{level}_censored"].to_numpy()
    return np.where(censored == "no", gi > dose, (censored == "above") & (gi >= dose))


def _classes(curves: pd.DataFrame, dose: float) -> list[str]:
    """A curve that stops short of the dose is classed only if its censored values settle it."""

    def at_most(level: int) -> Flags:
        known = (curves[f"gi{level}"] <= dose) & (curves[f"gi{level}_censored"] != "above")
        return known.to_numpy()

    intermediate = at_most(30) & _over(curves, 50, dose)
    rules = [_under(curves, 70, dose), at_most(50), intermediate, _over(curves, 30, dose)]
    return list(np.select(rules, CLASSES, "").tolist())
