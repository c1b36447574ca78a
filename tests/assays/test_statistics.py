"""Variance components and method comparison, against R's VCA and mcr and against textbooks."""

import json
from dataclasses import astuple
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from concord_registry.stats.agreement import bland_altman, passing_bablok
from concord_registry.stats.variance import bartlett_p, variance_components

pytestmark = pytest.mark.fast


@pytest.fixture
def recorded(data):
    """Read an input or output of the R packages, whose licence keeps it out of the project."""

    def read(name):
        path = data.parent / "oracle" / "statistics" / name
        if not path.exists():
            pytest.skip(f"needs {name} from R, beside the public cohorts")
        return json.loads(path.read_text()) if path.suffix == ".json" else pd.read_csv(path)

    return read


def test_components_and_intervals_match_vca(recorded):
    vca, glucose = recorded("precision.json"), recorded("in_glucose.csv")
    cases = [
        (glucose, ["day", "run"], vca["glucose"]),
        (
            glucose.drop([2, 3, 16, 41, 60]),
            ["day", "run"],
            vca["glucose_without_rows_3_4_17_42_61"],
        ),
    ]
    for name, rows in recorded("in_ca19_9.csv").groupby("sample"):
        cases.append((rows, ["site", "day"], vca["ca19_9"][name]))
    for name, rows in (
        recorded("in_seqc_score.csv").rename(columns={"score": "result"}).groupby("rna")
    ):
        cases.append((rows, ["library"], vca["seqc_score"][name]))
    for rows, factors, expected in cases:
        found = variance_components(rows["result"].to_numpy(float), rows[factors])
        total, *terms = expected["anova"]
        assert found[0].sd_df == pytest.approx(total["DF"], rel=1e-8)
        for component, term in zip(found, terms, strict=True):
            own = component.df, component.mean_square, component.variance
            assert own == pytest.approx((term["DF"], term["MS"], term["VC"]), rel=1e-8)
        ends = zip((found[0], found[-1]), (total, terms[-1]), expected["sd_ci95"], strict=True)
        for component, term, interval in ends:
            wanted = term["SD"], interval["LCL"], interval["UCL"]
            assert astuple(component.sd) == pytest.approx(wanted, rel=1e-8)


@pytest.mark.parametrize("name", ["creatinine", "two_lots", "two_platforms"])
def test_method_comparison_matches_mcr(recorded, name):
    mcr = recorded("method_comparison.json")[name]
    x, y = recorded(f"in_{name}.csv").dropna()[["x", "y"]].to_numpy().T
    for found, row in zip(passing_bablok(x, y), mcr["passing_bablok"]["coefficients"], strict=True):
        assert astuple(found) == pytest.approx((row["EST"], row["LCI"], row["UCI"]), abs=1e-9)
    found, r = bland_altman(x, y), mcr["bland_altman"]
    assert astuple(found.mean) == pytest.approx((r["mean"], *r["mean_ci"]), abs=1e-9)
    assert found.limits == pytest.approx(r["limits_1.96sd"], abs=1e-9)


def test_an_unbalanced_design_matches_the_quadratic_forms():
    rng = np.random.default_rng(0)
    design = pd.DataFrame(rng.integers(3, size=(90, 3)), columns=["specimen", "day", "run"])
    # Z marks each value's group, and P projects on the groups' means.
    groups = [design.groupby(list(design.columns[:k])).ngroup() for k in (1, 2, 3)]
    z = [*(pd.get_dummies(group).to_numpy(float) for group in groups), np.eye(90)]
    y = sum(m @ rng.normal(0, sd, m.shape[1]) for m, sd in zip(z, (50, 6, 3, 1), strict=True))
    forms = np.diff([m @ np.linalg.pinv(m) for m in z], axis=0)
    traces = [[np.trace(form @ m @ m.T) for m in z[1:]] for form in forms]
    expected = np.linalg.solve(traces, forms @ y @ y)
    found = variance_components(y, design[["day", "run"]], design["specimen"].to_numpy())
    assert [c.variance for c in found] == pytest.approx(expected)


def test_the_interval_of_the_total_sd_covers_the_truth():
    rng = np.random.default_rng(1)
    design = pd.DataFrame({"day": np.repeat(range(20), 4)})
    covered = 0
    for _ in range(300):
        y = np.repeat(rng.normal(0, 0.6, 20), 4) + rng.normal(0, 0.8, 80)
        sd = variance_components(y, design)[0].sd
        covered += sd.low < 1 < sd.high
    assert 0.91 < covered / 300 < 0.98


def test_bartletts_test_matches_scipy_without_factors():
    groups = [np.random.default_rng(n).normal(0, n / 4, n) for n in (4, 7, 9)]
    totals = [variance_components(y, pd.DataFrame())[0] for y in groups]
    assert bartlett_p(totals) == pytest.approx(stats.bartlett(*groups).pvalue)


def test_sources_that_cannot_be_told_apart_are_joined_or_left_out():
    y, specimen = np.array([1.0, 3, 10, 14]), np.array([0, 0, 1, 1])
    design = pd.DataFrame({"site": list("aaaa"), "lot": list("abab")})
    (found,) = variance_components(y, design, specimen)
    assert (found.source, found.df, found.variance) == ("lot and repeat", 2, 5)
    assert variance_components(y, design, np.arange(4)) == []


def test_passing_bablok_follows_the_paper():
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 9, 22)
    y = 1 + 0.8 * x + rng.normal(0, 0.7, 22)
    slopes = np.sort([(y[j] - y[i]) / (x[j] - x[i]) for i, j in combinations(range(22), 2)])
    # Of 231 slopes the median is the 116th. C is 69.5, so the interval is the 81st to the 151st.
    shift = np.sum(slopes < -1) - 1
    intercept, slope = passing_bablok(x, y)
    assert slope.value == pytest.approx(slopes[116 + shift])
    assert slopes[81 + shift] <= slope.low + 1e-12 < slopes[82 + shift]
    assert slopes[150 + shift] < slope.high - 1e-12 <= slopes[151 + shift]
    assert intercept.value == pytest.approx(np.median(y - slope.value * x))
    assert np.isnan(passing_bablok(x - 5, y - 5)[0].low)
    assert passing_bablok(y, x)[1].value == pytest.approx(1 / slope.value)
