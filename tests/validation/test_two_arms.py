"""The tests of two randomised arms, against R's results and against other libraries."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from scipy.stats import chi2, norm
from statsmodels.duration.survfunc import survdiff
from statsmodels.stats.contingency_tables import StratifiedTable

from concord_contracts.cohort import Outcome
from concord_registry.stats.arms import (
    TwoArms,
    effect,
    interaction,
    non_inferiority,
    primary_test,
    superiority,
)

pytestmark = pytest.mark.fast


def two_arms(table, factors=(), response=None):
    if response:
        outcome = Outcome("response", response, table[response].to_numpy(float))
    else:
        outcome = Outcome("survival", "event", *table[["days", "event"]].to_numpy(float).T)
    return TwoArms(outcome, table["treated"].to_numpy() == 1, table[[*factors]].to_numpy(int))


@pytest.fixture(scope="module")
def trial():
    """Times are tied. One stratum has a single subject, and another has no event."""
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.integers([2, 3, 2], size=(300, 3)), columns=["treated", "site", "m"])
    risk = 0.4 * table["site"] - 0.7 * table["treated"] * table["m"]
    table["days"] = np.ceil(rng.exponential(10 * np.exp(-risk)))
    table["event"] = (rng.random(300) < 0.7) * 1
    table["pcr"] = (rng.random(300) < 1 / (1 + np.exp(risk))) * 1
    table.loc[0, "site"] = 3
    table.loc[1:6, ["site", "event"]] = 4, 0
    return table


def test_log_rank_and_cox_match_other_libraries(trial):
    arms = two_arms(trial, ["site"])
    many = trial[trial["site"] < 3]
    expected = survdiff(many["days"], many["event"], many["treated"], strata=many["site"])
    assert (superiority(arms).estimate, superiority(arms).p) == pytest.approx(expected)
    fit = CoxPHFitter().fit(many, "days", "event", strata="site", formula="treated")
    found = effect(arms)
    limits = np.exp(fit.confidence_intervals_.iloc[0])
    ratio = fit.hazard_ratios_.iloc[0]
    assert (found.estimate, found.low, found.high) == pytest.approx((ratio, *limits), rel=1e-4)
    z = (np.log(ratio) - np.log(1.1)) / fit.standard_errors_.iloc[0]
    assert non_inferiority(arms, 1.1).p == pytest.approx(norm.cdf(z), rel=1e-3)


def test_mantel_haenszel_matches_statsmodels(trial):
    arms = two_arms(trial, ["site"], "pcr")
    tables = StratifiedTable.from_data("treated", "pcr", "site", trial[trial["site"] != 3])
    test, found = tables.test_null_odds(), effect(arms)
    assert (superiority(arms).estimate, superiority(arms).p) == pytest.approx(
        (test.statistic, test.pvalue)
    )
    assert (found.estimate, found.low, found.high) == pytest.approx(
        (tables.oddsratio_pooled, *tables.oddsratio_pooled_confint())
    )


def test_non_inferiority_holds_just_when_the_limit_excludes_the_margin(trial):
    survival, response = two_arms(trial[::5], ["site"]), two_arms(trial[::5], ["site"], "pcr")
    assert non_inferiority(survival, effect(survival).high).p == pytest.approx(0.025)
    assert non_inferiority(response, 1 / effect(response).low).p == pytest.approx(0.025)
    assert non_inferiority(response, 2 / effect(response).low).p < 0.025


def test_interactions_match_other_libraries(trial):
    table = trial[trial["site"] < 3]
    marker, formulas = table["m"].to_numpy(), ("treated * m", "treated + m")
    full, nested = (smf.logit(f"pcr ~ {f} + C(site)", table).fit(disp=0) for f in formulas)
    found = primary_test(two_arms(table, ["site"], "pcr"), None, marker)
    assert found.p == pytest.approx(chi2.sf(2 * (full.llf - nested.llf), 1))
    assert found.estimate == pytest.approx(np.exp(full.params["treated:m"]))
    full, nested = (
        CoxPHFitter().fit(table, "days", "event", strata="site", formula=f).log_likelihood_
        for f in formulas
    )
    found = primary_test(two_arms(table, ["site"]), None, marker)
    assert found.p == pytest.approx(chi2.sf(2 * (full - nested), 1), rel=1e-4)


@pytest.mark.parametrize("response", [None, "pcr"])
@pytest.mark.parametrize("change", [{"treated": 1}, {"event": 0, "pcr": 0}, "apart", "empty"])
def test_data_that_say_nothing_give_a_reason_and_no_figure(trial, response, change):
    if isinstance(change, dict):
        table = trial.assign(**change)
    else:
        table = trial.assign(site=trial["treated"]) if change == "apart" else trial[:0]
    arms = two_arms(table, ["site"], response)
    for found in (superiority(arms), effect(arms), non_inferiority(arms, 1.3)):
        assert not found.computed, found
        assert found.note


@pytest.fixture(scope="module")
def oracle(data):
    folder = data.parent / "oracle" / "statistics"
    tests, models = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("stratified_tests", "interaction")
    )
    tables = (pd.read_csv(folder / f"in_{name}.csv") for name in ("gbsg", "ispy2_pembrolizumab"))
    return tests | models, *tables


def test_stratified_tests_match_r(oracle):
    expected, gbsg, ispy = oracle
    for name, arms in {
        "logrank": two_arms(gbsg),
        "logrank_strata_meno": two_arms(gbsg, ["meno"]),
        "logrank_strata_meno_grade": two_arms(gbsg, ["meno", "grade"]),
        "cmh_strata_hr_mp2": two_arms(ispy, ["hr", "mp2"], "pcr"),
    }.items():
        found, wanted = superiority(arms), expected[name]
        assert (found.estimate, found.p) == pytest.approx((wanted["chisq"], wanted["p"]), rel=1e-9)
    found = effect(arms)
    assert [found.estimate, found.low, found.high] == pytest.approx(
        [wanted["odds_ratio"], *wanted["ci95"]], rel=1e-9
    )


def test_interactions_match_r(oracle):
    expected, gbsg, ispy = oracle
    for name, table, marker, factors in [
        ("logistic_stat1", ispy, "stat1", []),
        ("logistic_stat1_adjusted_hr", ispy, "stat1", ["hr"]),
        ("logistic_immune_pos", ispy, "immune_pos", []),
        ("cox_log_pgr", gbsg, "log_pgr", []),
        ("cox_pgr_pos", gbsg, "pgr_pos", []),
        ("cox_log_pgr_strata_meno", gbsg, "log_pgr", ["meno"]),
    ]:
        arms = two_arms(table, factors, "pcr" if table is ispy else None)
        found, term = interaction(arms, table[[marker]].to_numpy(float)), expected[name]
        last = term["coefficients"][-1]
        assert found.p == pytest.approx(term["lr_p"], rel=1e-6), name
        assert np.log(found.estimate) == pytest.approx(last.get("coef") or last["Estimate"]), name
        se = np.log(found.high / found.estimate) / norm.ppf(0.975)
        assert se == pytest.approx(last.get("se(coef)") or last["Std. Error"], rel=1e-4), name
