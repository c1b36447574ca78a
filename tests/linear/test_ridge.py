import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

from concord_contracts.cohort import Cohort, Cohorts, Outcome
from concord_linear.ridge import Ridge, RidgeParams, Spectrum
from tests.support import study


def fitted(x, y, kind="activity", **params):
    ids = [pd.Index([f"{i}" for i in range(size)]) for size in x.shape]
    panel = Cohort(*ids, x, Outcome(kind, "drug", y))
    return Ridge().fit(Cohorts((panel,), panel), RidgeParams(**params), 0)


def simulated(n, p, seed=0):
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n, 3))
    x = 2 + hidden @ rng.normal(size=(3, p)) + rng.normal(size=(n, p))
    return x, 5 + hidden[:, 0] + rng.normal(size=n)


@pytest.mark.parametrize("shape", [(30, 200), (80, 12), (25, 25)])
def test_the_penalty_and_the_weights_are_those_of_scikit_learn(shape):
    x, y = simulated(*shape)
    penalties = Spectrum.of(x - x.mean(axis=0)).penalties
    peer, state = linear_model.RidgeCV(alphas=penalties).fit(x, y), fitted(x, y).state
    assert penalties[0] < state["penalty"] < penalties[-1]
    assert state["penalty"] == pytest.approx(peer.alpha_)
    np.testing.assert_allclose(state["weights"], peer.coef_, atol=1e-10)
    assert state["intercept"] == pytest.approx(peer.intercept_, abs=1e-9)


@pytest.mark.parametrize("shape", [(15, 60), (20, 4)])
def test_out_of_fold_scores_are_those_of_refitting_without_each_sample(shape):
    x, y = simulated(*shape)
    x[1] = x[0]
    expected = []
    for rest in ~np.eye(len(y), dtype=bool):
        peer = linear_model.Ridge(alpha=7).fit(x[rest], y[rest])
        expected.append(peer.predict(x[~rest])[0] - y[rest].mean() + y.mean())
    fit = fitted(x, y, penalty=7)
    np.testing.assert_allclose(fit.out_of_fold, expected, atol=1e-9)
    assert fit.metrics[0].basis == "held-out"
    assert fitted(x, y).metrics[0].basis == "apparent"


def test_noise_is_not_ranked_backwards_and_is_cautioned():
    rng = np.random.default_rng(0)
    fits = [fitted(rng.normal(size=(40, 100)), rng.normal(size=40)) for _ in range(30)]
    assert abs(np.mean([fit.metrics[0].value for fit in fits])) < 0.12
    assert sum(bool(fit.cautions) for fit in fits) >= 10
    assert not fitted(*simulated(60, 100)).cautions


def test_a_response_is_not_called_an_activity():
    x, y = simulated(40, 50)
    fit = fitted(x, (y > 5).astype(float), "response")
    assert (fit.meaning.text, fit.metrics[0].name) == ("predicted response", "auc")


def test_it_trains_bridges_and_scores_each_patient_alone(registry, new_patients):
    version = registry.train(study(name="ridge", method="ridge"))
    assert len(registry.show(version.ref)["features"]) == 800
    elsewhere = new_patients.expression.iloc[:, 80:] * 1.5 + 2
    ref = registry.lock(registry.bridge(version.ref, elsewhere).ref, "test").ref
    scores = registry.score(ref, elsewhere)["score"]
    responded = new_patients.clinical["response"].to_numpy() == 1
    assert scores[responded].mean() - scores[~responded].mean() > 0.5 * scores.std()
    assert registry.score(ref, elsewhere.iloc[[7]])["score"][0] == scores[7]
