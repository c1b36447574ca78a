"""Responses on a declared scale to percent inhibition, and the screening of replicates."""

import pandas as pd

from concord_contracts.errors import InputError
from concord_contracts.progress import log
from concord_doses.options import SCALES, Scale
from concord_doses.readings import CURVE, where

# The response that means no effect, and the one that means no growth.
ENDS = {
    "inhibition": (0, 100),
    "viability": (100, 0),
    "change": (0, -100),
    "inhibition-fraction": (0, 1),
    "viability-fraction": (1, 0),
    "signal": (1, 0),
}
DISTANT_SHARE = 0.2


def as_inhibition(readings: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Give the treated readings, with their `inhibition` in percent."""
    treated = readings[readings["dose"] > 0]
    if treated.empty:
        raise InputError("Every dose is 0.", "Check --dose-column.")
    response = treated["response"]
    if scale == "signal":
        response = response / _controls(readings, treated)
    elif untreated := len(readings) - len(treated):
        log.info(f"Left out {untreated:,} reading(s) at dose 0; only --scale signal uses them.")
    none, full = ENDS[scale]
    treated = treated.assign(inhibition=(response - none) * (100 / (full - none)))
    if contradiction := _contradiction(treated, scale):
        raise InputError(
            f"The responses do not look like '{scale}': {contradiction}.",
            f"Check the doses, and --scale: {SCALES}.",
        )
    return treated


def _controls(readings: pd.DataFrame, treated: pd.DataFrame) -> "pd.Series[float]":
    """Give each reading the mean of its own replicate's readings at dose 0."""
    plate = [*CURVE, "replicate"]
    means = readings[readings["dose"] == 0].groupby(plate)["response"].mean().rename("control")
    controls = treated.join(means, on=plate)["control"]
    if (lacking := treated[~(controls > 0)]).size:
        raise InputError(
            f"There is no positive control reading for {where(lacking)}.",
            "With --scale signal, each replicate of each curve needs readings at dose 0.",
        )
    return controls


def _contradiction(treated: pd.DataFrame, scale: Scale) -> str | None:
    """Say why the readings as a whole cannot be on this scale. Another is never chosen."""
    if abs(ENDS[scale][0] - ENDS[scale][1]) == 100 and treated["response"].abs().max() <= 2.5:
        return "that is in percent, and they look like fractions"
    by_curve = treated.groupby([*CURVE, "dose"])["inhibition"].mean().groupby(CURVE)
    lowest, highest = by_curve.first(), by_curve.last()
    if not -50 <= lowest.median() <= 80:
        return f"the lowest doses would inhibit growth by {lowest.median():,.0f}%"
    if (highest - lowest).mean() < -10:
        return "growth would rise with the dose"
    if highest.abs().median() > 250:
        return f"the highest doses would inhibit growth by {highest.median():,.0f}%"
    return None


def without_distant(treated: pd.DataFrame) -> pd.DataFrame:
    """Drop each drug's most distant fifth of replicates, but leave every curve two.

    A replicate's distance is the RMS of its differences from the curve's median at each dose.
    """
    run = [*CURVE, "replicate"]
    means = treated.groupby([*run, "dose"])["inhibition"].mean()
    squares = (means - means.groupby([*CURVE, "dose"]).transform("median")) ** 2
    distance = squares.groupby(run).mean()
    spare = distance.groupby(CURVE).rank(method="first") > 2
    if not spare.any():
        raise InputError(
            "No curve has the three replicates that it takes to tell which is distant.",
            "Check --replicate-column, or leave out --drop-distant.",
        )
    place = distance.groupby("drug").rank(method="max", ascending=False, pct=True)
    distant = distance.index[spare & (place <= DISTANT_SHARE)]
    log.info(f"Left out {len(distant):,} of {len(distance):,} replicates as distant.")
    return treated[~pd.MultiIndex.from_frame(treated[run]).isin(distant)]
