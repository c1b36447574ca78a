"""Statistics for a time to an event."""

from collections.abc import Iterator, Sequence

import numpy as np

from concord_contracts.cohort import Floats
from concord_registry.validation.patients import Patients, nobody
from concord_registry.validation.statistic import Statistic, share, within_unit
from concord_stats.performance import c_index, c_index_se, follow_up
from concord_stats.survival import kaplan_meier, log_rank


def survival_statistics(patients: Patients, landmarks: Sequence[float]) -> Iterator[Statistic]:
    time, event = follow_up(patients.outcome)
    yield _concordance(patients, time, event)
    yield _log_rank(patients, time, event)
    yield share("event_rate", "Share with an event", "", int(event.sum()), patients.n, "")
    landmarks = sorted(set(landmarks)) or round_times(time)[1:].tolist()
    for call, members in patients.groups.items():
        counts = int(event[members].sum()), int(members.sum())
        yield share("event_rate", "Share with an event", call, *counts, nobody(call))
        if members.any():
            yield from _curve(call, time[members], event[members], landmarks)


def round_times(time: Floats) -> Floats:
    """Give 0 and two to five evenly spaced round times within the follow-up."""
    longest = time.max() or 1.0
    steps = 10 ** np.floor(np.log10(longest / 6)) * np.array([1, 2, 5, 10])
    step = steps[steps > longest / 6][0]
    times: Floats = np.round(step * np.arange(longest // step + 1), 12)
    return times


def _concordance(patients: Patients, time: Floats, event: Floats) -> Statistic:
    about = ("c_index", "C-index", "", patients.n)
    if patients.obstacle:
        return Statistic(*about, note=patients.obstacle)
    c = float(c_index(patients.benefit, time, event))
    se = c_index_se(patients.benefit, time, event)
    if event.sum() < 2 or se == 0:
        return Statistic(*about, c, note="no interval: there are too few events")
    return Statistic(*about, *within_unit(c, se), note="Harrell's C; jackknife interval")


def _log_rank(patients: Patients, time: Floats, event: Floats) -> Statistic:
    about = ("log_rank", "Log-rank chi-square between calls", "", patients.n)
    if patients.call_obstacle:
        return Statistic(*about, note=patients.call_obstacle)
    chi_square, freedom, p = log_rank(time, event, patients.call)
    if not freedom:
        return Statistic(*about, note="only one call was still followed at the first event")
    return Statistic(*about, chi_square, p=p, note=f"{freedom} degree(s) of freedom")


def _curve(
    call: str, time: Floats, event: Floats, landmarks: Sequence[float]
) -> Iterator[Statistic]:
    curve = kaplan_meier(time, event)
    median = curve.median()
    if np.isnan(median[0]):
        yield Statistic("median_survival", "Median survival", call, len(time), note="not reached")
    else:
        yield Statistic("median_survival", "Median survival", call, len(time), *median)
    for landmark in landmarks:
        about = ("landmark_survival", "Survival", f"{call}, at {landmark:g}", len(time))
        step = curve.step_at(landmark)
        if landmark > time.max() and curve.survival[step] > 0:
            yield Statistic(*about, note="nobody with this call was followed so long")
        else:
            estimate, low, high = (float(c[step]) for c in (curve.survival, curve.low, curve.high))
            note = f"{np.sum(time >= landmark)} at risk"
            yield Statistic(*about, estimate, low, high, note=note)
