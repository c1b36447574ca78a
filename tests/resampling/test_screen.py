import io
import pickle

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from concord_contracts.errors import InputError
from concord_contracts.simulation import cell_lines
from concord_linear.ridge import Ridge, Spectrum
from concord_registry.crossvalidation import screen as screening
from tests.resampling.support import (
    ACTIVITY,
    LINES,
    PATIENTS,
    RESPONSE,
    narrow,
    noise,
    ridge,
    written,
)
from tests.support import cohort

rng = np.random.default_rng(0)
DRUGS = LINES.clinical.assign(
    **{"2,4-placebo": rng.normal(size=60), "=flat": 1.0, "tissue": "lung"},
    rare=LINES.clinical["simulatin"].head(6),
    gappy=LINES.clinical["simulatin"].tail(45),
)
STUDY = ridge(cohort(LINES, clinical=DRUGS, outcome=ACTIVITY))


def test_drugs_are_ranked_and_one_that_cannot_be_fitted_gives_its_reason(storeless):
    table = storeless.screen(STUDY).set_index("drug")
    fitted, failed = table.iloc[:5], table.iloc[5:]
    assert list(fitted["rank"]) == [1, 2, 3, 4, 5] and fitted["p"].is_monotonic_increasing
    assert list(fitted["fdr"] < 0.05) == [True] * 4 + [False] and fitted.index[4] == "2,4-placebo"
    np.testing.assert_allclose(fitted["fdr"], multipletests(fitted["p"], method="fdr_bh")[1])
    assert table["n"]["gappy"] == 45
    assert failed[["rank", "estimate", "p", "fdr"]].isna().all(axis=None)
    reasons = {"=flat": "constant activity", "tissue": "lung", "rare": "Only 6"}
    assert all(reason in failed["reason"][drug] for drug, reason in reasons.items())


def test_a_drugs_figure_depends_neither_on_the_others_nor_on_the_one_in_the_file(storeless):
    among = storeless.screen(STUDY).set_index("drug").loc["mockimab"]
    other = ridge(cohort(LINES, outcome=ACTIVITY | {"activity": "fictinib"}))
    alone = storeless.screen(other, "mockimab").iloc[0]
    assert (alone["estimate"], alone["p"]) == (among["estimate"], among["p"])


@pytest.mark.parametrize(
    "roles",
    [
        {},
        {"tuning": cohort(narrow(PATIENTS, 100), outcome=RESPONSE)},
        {"reference": cohort(narrow(PATIENTS, 100))},
    ],
)
def test_rotating_the_features_changes_no_figure(storeless, monkeypatch, roles):
    described, widths, of = ridge(STUDY["cohorts"]["training"], **roles), [], Spectrum.of
    monkeypatch.setattr(Spectrum, "of", lambda x: widths.append(x.shape[1]) or of(x))
    rotated = storeless.screen(described, ["gappy", "mockimab", "rare"], folds=3)
    assert max(widths) == 60
    monkeypatch.setattr(Ridge, "rotatable", False)
    plain = storeless.screen(described, ["gappy", "mockimab", "rare"], folds=3)
    pd.testing.assert_frame_equal(rotated, plain, rtol=1e-12)


def test_every_drug_is_joined_by_the_ids_and_rows_that_the_study_uses(storeless):
    rows = LINES.clinical[["simulatin", "mockimab"]].reset_index()
    table = pd.concat([rows.assign(run="old", mockimab=0.0), rows.assign(run="new")[::-1]])
    keys = {"clinical": table.reset_index(drop=True), "where": {"run": "new"}}
    screened = storeless.screen(ridge(cohort(LINES, outcome=ACTIVITY, **keys)))
    assert screened.equals(storeless.screen(ridge(), ["simulatin", "mockimab"]))


def test_tasks_survive_pickling(storeless, monkeypatch):
    expected, run_tasks = storeless.screen(STUDY), screening.run_tasks
    monkeypatch.setattr(
        screening, "run_tasks", lambda *given: run_tasks(*pickle.loads(pickle.dumps(given)))
    )
    assert storeless.screen(STUDY).equals(expected)


def test_patients_keep_their_outcome_while_the_drug_changes(storeless):
    table = storeless.screen(ridge(tuning=cohort(PATIENTS, outcome=RESPONSE)))
    assert list(table.iloc[0][["drug", "n", "measure"]]) == ["simulatin", 200, "auc"]
    assert table.set_index("drug")["fdr"]["fictinib"] > 0.05


def test_a_tuning_panel_that_names_the_same_drug_follows_it(storeless):
    other = narrow(cell_lines(50, seed=9))
    expression, clinical = (t.rename(index="B{}".format) for t in vars(other).values())
    tuning = {"expression": expression, "clinical": clinical.drop(columns="mockimab")}
    table = storeless.screen(ridge(tuning=tuning | {"outcome": ACTIVITY})).set_index("drug")
    assert table["estimate"]["fictinib"] > 0.5
    assert "no column 'mockimab'" in table["reason"]["mockimab"]


def test_a_further_panel_may_lack_a_drug(storeless):
    second = cohort(LINES, clinical=LINES.clinical[["simulatin"]], outcome=ACTIVITY)
    described = ridge([STUDY["cohorts"]["training"], second], reference=cohort(PATIENTS))
    described |= {"method": "coxen-pcr", "params": {"top": 20, "relabellings": 50, "folds": 2}}
    table = storeless.screen(described, ["simulatin", "mockimab"], folds=2)
    assert (table["estimate"] > 0.3).all()


@pytest.mark.parametrize("drugs", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_noise_gives_no_discovery_and_p_values_that_hold_their_level(storeless, drugs):
    table = storeless.screen(ridge(cohort(noise(0, 60, drugs=drugs), outcome=ACTIVITY)))
    assert abs(table["estimate"].mean()) < 0.6 / np.sqrt(drugs)
    assert (table["p"] < 0.05).sum() <= 0.05 * drugs + 2 * np.sqrt(0.05 * drugs)
    assert table["fdr"].min() > 0.05


@pytest.mark.slow
def test_processes_give_the_same_table(storeless, monkeypatch):
    described = ridge(cohort(noise(0, drugs=20), outcome=ACTIVITY))
    alone = storeless.screen(described)
    monkeypatch.setenv("CONCORD_JOBS", "2")
    assert storeless.screen(described).equals(alone)


def test_a_study_without_drugs_is_refused(storeless):
    training = cohort(PATIENTS, outcome={"time": "months", "event": "died"})
    with pytest.raises(InputError, match="not trained on a drug"):
        storeless.screen(ridge(training) | {"method": "endorse"})


def test_the_command_takes_quoted_names_and_suggests_the_nearest(concord, tmp_path):
    path = written(tmp_path, STUDY)
    ran = concord("screen", path, "--drugs", 'simulatin, "2,4-placebo",=flat,simulatin')
    assert list(pd.read_csv(io.StringIO(ran.out))["drug"]) == ["simulatin", "2,4-placebo", "'=flat"]
    assert "2 of 3 drug(s) could be judged" in ran.err
    ran = concord("screen", path, "--drugs", "simulatin,mokimab")
    assert (ran.code, ran.out) == (2, "") and "Did you mean 'mockimab'?" in ran.err
