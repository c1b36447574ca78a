"""Statistics for a binary response."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import binomtest, mannwhitneyu
from statsmodels.stats.weightstats import CompareMeans

from concord_contracts.cohort import Flags
from concord_registry.validation.patients import Patients, nobody
from concord_registry.validation.statistic import Statistic, share, within_unit
from concord_stats.roc import auc, delong_se


def response_statistics(patients: Patients) -> Iterator[Statistic]:
    responded = patients.outcome.values == 1
    yield _auc(patients, responded)
    yield _difference(patients, responded)
    yield share("response_rate", "Response rate", "", int(responded.sum()), patients.n, "")
    for calls, positive in patients.positives.items():
        yield from _at_cut(patients, calls, positive, responded)
    for call, members in patients.groups.items():
        counts = int(responded[members].sum()), int(members.sum())
        yield share("response_rate", "Response rate", call, *counts, nobody(call))


def _auc(patients: Patients, responded: Flags) -> Statistic:
    about, scores = ("auc", "AUC", "", patients.n), patients.benefit
    if patients.obstacle:
        return Statistic(*about, note=patients.obstacle)
    area = float(auc(scores, responded))
    p = float(mannwhitneyu(scores[responded], scores[~responded]).pvalue)
    if min(responded.sum(), (~responded).sum()) < 2:
        return Statistic(*about, area, p=p, note="no interval: one class has a single patient")
    se = delong_se(scores, responded)
    if se == 0:
        return Statistic(*about, area, p=p, note="no interval: DeLong's variance is zero")
    return Statistic(*about, *within_unit(area, se), p, "DeLong interval; rank-sum test")


def _difference(patients: Patients, responded: Flags) -> Statistic:
    what = "log score" if patients.signature.meaning.unit == "ratio" else "score"
    about = ("score_difference", f"Mean {what}, responders minus others", "", patients.n)
    yes, no = (patients.linear(patients.score[members]) for members in (responded, ~responded))
    if min(len(yes), len(no)) < 2 or np.ptp(yes) == np.ptp(no) == 0:
        why = patients.obstacle or "it takes two patients in each class, and scores that differ"
        return Statistic(*about, note=why)
    means = CompareMeans.from_data(yes, no)
    limits, p = means.tconfint_diff(usevar="unequal"), means.ttest_ind(usevar="unequal")[1]
    return Statistic(*about, float(yes.mean() - no.mean()), limits[0], limits[1], p, "Welch t-test")


def _at_cut(
    patients: Patients, calls: str, positive: Flags, responded: Flags
) -> Iterator[Statistic]:
    def among(name: str, label: str, right: Flags, group: Flags, if_empty: str) -> Statistic:
        return share(name, label, calls, int((right & group).sum()), int(group.sum()), if_empty)

    yield among("sensitivity", "Sensitivity", positive, responded, patients.obstacle)
    yield among("specificity", "Specificity", ~positive, ~responded, patients.obstacle)
    ppv = among("ppv", "PPV", responded, positive, nobody(calls))
    if positive.any() and not patients.obstacle:
        test = binomtest(int(responded[positive].sum()), int(positive.sum()), responded.mean())
        ppv = replace(
            ppv, p=test.pvalue, note=f"{ppv.note}; binomial test against the response rate"
        )
    yield ppv
    yield among("npv", "NPV", ~responded, ~positive, f"everyone was called {calls}")
