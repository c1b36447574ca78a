import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import roc_auc_score

from concord_contracts.errors import RefusedError
from concord_contracts.simulation import Simulated, cell_lines, patients
from concord_coxen.lda import discriminant
from concord_coxen.model import probability
from concord_registry.training.bridge import bridge_signature
from tests.coxen.support import draft_of, gem, measured, plugins, scores
from tests.support import cohort, oracle


def test_without_shrinkage_the_posterior_is_that_of_mass():
    table = oracle("classify_input.csv")
    learn, test = table[table.test == 0], table[table.test == 1]
    for model in oracle("classify_mass.json")["models"]:
        upper, lower = (learn.loc[learn.label == k, model["genes"]].to_numpy() for k in (1, 0))
        found = probability(discriminant(upper, lower, 0), test[model["genes"]].to_numpy())
        np.testing.assert_allclose(found, model["lda"], atol=1e-10)


def test_the_default_shrinkage_is_that_of_ledoit_and_wolf(lines):
    x = lines.expression.to_numpy()[:, :95]
    upper, lower = x[:15], x[15:30]
    residuals = np.vstack([upper - upper.mean(0), lower - lower.mean(0)])
    sd = residuals.std(axis=0, ddof=2)
    shrunk, _ = ledoit_wolf(residuals / residuals.std(axis=0), assume_centered=True)
    expected = np.linalg.solve(shrunk * np.outer(sd, sd), upper.mean(0) - lower.mean(0))
    np.testing.assert_allclose(discriminant(upper, lower, None)["weights"], expected)


@pytest.fixture(scope="module")
def scorer():
    return draft_of(gem("simulatin")).scorer


def test_it_predicts_new_patients_without_saturating(scorer, new_patients):
    found = scores(scorer, new_patients.expression)
    # On 120 patients, the standard error of an AUC is 0.05.
    many = patients(2000, seed=3)
    assert roc_auc_score(many.clinical.response, scores(scorer, many.expression)) > 0.74
    assert 0.01 < found.min() < found.max() < 0.99
    assert len(scorer.signature.weights) <= 95


def test_the_log_odds_have_sd_one_on_the_reference_unless_told_otherwise(scorer):
    rescaled = logit(scorer.signature.reference.scores)
    raw = draft_of(gem("simulatin", params={"rescale": False})).scorer.signature
    assert rescaled.std(ddof=1) == pytest.approx(1)
    np.testing.assert_allclose(
        raw.reference.scores, expit(rescaled * scorer.signature.state["spread"]), atol=1e-9
    )


def test_a_bridge_keeps_the_weights_and_rescales_what_is_left(scorer, new_patients):
    lost = scorer.signature.panel.features[:12]
    source = measured(2 * new_patients.expression.drop(columns=lost) + 3)
    draft = bridge_signature(scorer, source.cohort, source, plugins(), None, 0, None, False)
    child = draft.scorer.signature
    assert child.state["weights"] == scorer.signature.state["weights"][12:]
    assert logit(child.reference.scores).std(ddof=1) == pytest.approx(1)


def test_the_declared_direction_decides_which_lines_are_sensitive(scorer, lines):
    reverse = gem("simulatin")
    reverse["cohorts"]["training"]["outcome"]["sensitive"] = "low"
    np.testing.assert_allclose(
        scores(draft_of(reverse).scorer, lines.expression), 1 - scores(scorer, lines.expression)
    )


# By chance the AUC of 150 patients has an SD of 0.05.
@pytest.mark.parametrize(("informative", "low", "high"), [(True, 0.65, 1), (False, 0.35, 0.65)])
def test_a_training_response_is_judged_out_of_fold(informative, low, high):
    treated = patients(150)
    if not informative:
        treated.clinical["response"] = np.arange(150) % 2
    study = gem("simulatin", params={"top": 40, "relabellings": 50})
    study["cohorts"] = {"training": cohort(treated, outcome={"response": "response"})}
    signature = draft_of(study).scorer.signature
    (figure,) = signature.metrics
    assert figure.basis == "held-out" and low < figure.value < high
    assert "co-expression was not checked" in signature.cautions[0]


def _lines(count=60, **columns):
    lines = cell_lines(count)
    return Simulated(lines.expression, lines.clinical.assign(**columns))


ACTIVITY = {"activity": "simulatin", "sensitive": "high"}


@pytest.mark.parametrize(
    ("panel", "outcome", "params", "message"),
    [
        (_lines(8), ACTIVITY, {}, "8 of the 10 samples"),
        (_lines(12), ACTIVITY, {"extremes": 0.1}, "each class needs 3"),
        (_lines(hit=1), {"response": "hit"}, {}, "only one class"),
        (_lines(simulatin=4.0), ACTIVITY, {}, "a constant activity"),
        (_lines(simulatin=[4.0] * 55 + [8.0] * 5), ACTIVITY, {}, "extremes overlap"),
        (_lines(), ACTIVITY | {"activity": "simulatn"}, {}, "Did you mean 'simulatin'"),
        (_lines(), ACTIVITY, {"fdr": 1e-30}, "No feature is associated"),
    ],
)
@pytest.mark.parametrize("method", ["coxen-lda", "coxen-pcr"])
def test_what_cannot_be_fitted_is_refused(method, panel, outcome, params, message):
    study = gem("simulatin", method=method, params=params | {"test": "t"})
    study["cohorts"]["training"] = cohort(panel, outcome=outcome)
    with pytest.raises(RefusedError, match=message):
        draft_of(study)
