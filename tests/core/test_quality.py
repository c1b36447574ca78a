"""No guess becomes a call."""

import numpy as np
import pytest

from concord_contracts.simulation import patients
from concord_registry.plugins import Plugins
from concord_registry.signatures.card import cautions
from concord_registry.signatures.path import ScoringPath
from concord_registry.training.fitting import fit_signature
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import read_study
from tests.support import study


def trained(reference, **changes):
    """A signature whose reference is the given expression."""
    keys, plugins = study(**changes), Plugins()
    keys["cohorts"]["reference"] = {"expression": reference}
    found = read_study(keys, plugins)
    return fit_signature(found, read_cohorts(found.file.cohorts), plugins).scorer


def scored(scorer, frame):
    return scorer.score(frame.reindex(columns=scorer.reads).to_numpy())


def refused(scorer, frame):
    return np.mean(scored(scorer, frame).call == "no-call")


def shifted(frame):
    return frame.set_axis(np.roll(frame.columns, 1), axis=1)


@pytest.fixture(scope="module")
def standardise(discovery):
    return lambda frame: (frame - discovery.expression.mean()) / discovery.expression.std()


@pytest.fixture(scope="module")
def on_z_scores(discovery, standardise):
    return trained(standardise(discovery.expression))


def test_ordinary_samples_are_called(scorer):
    assert refused(scorer, patients(1000, seed=9).expression) <= 0.005


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: 2**x, "counts or not logged"),
        (lambda x: x * np.log10(2), "log10"),
        (lambda x: (x - x.mean()) / x.std(), "standardised"),
        (shifted, "shifted"),
        (lambda x: x * 0, "identical"),
        (lambda x: x * 0 + 8.5, "identical"),
        (lambda x: x * 0 + x.mean(), "nearer the mean"),
        (lambda x: x * 1e300, "identical|counts or not logged"),
    ],
)
def test_spoiled_samples_get_a_no_call_that_names_the_cause(scorer, new_patients, spoil, cause):
    result = scored(scorer, spoil(new_patients.expression))
    assert set(result.call) == {"no-call"}
    assert np.isnan(result.score).all() and np.isnan(result.percentile).all()
    assert all(any(part in reason for part in cause.split("|")) for reason in result.reason)


def test_a_standardised_reference_still_refuses(on_z_scores, new_patients, standardise):
    log2 = new_patients.expression
    assert refused(on_z_scores, standardise(log2)) <= 0.01
    for spoiled in (log2, 2**log2, log2 * 0, log2 * 0 + 1):
        assert refused(on_z_scores, spoiled) == 1
    assert refused(on_z_scores, shifted(standardise(log2))) > 0.9


def test_a_signature_says_what_its_qc_cannot_see(scorer, on_z_scores):
    assert cautions(scorer.signature) == []
    assert "arrived standardised" in " ".join(cautions(on_z_scores.signature))


def test_a_sparse_reference_allows_zeros_but_not_only_zeros(discovery, new_patients):
    sparse = trained((discovery.expression - 9.5).clip(lower=0))
    assert refused(sparse, (new_patients.expression - 9.5).clip(lower=0)) <= 0.03
    assert refused(sparse, new_patients.expression * 0) == 1


def test_a_few_gene_signature_passes_its_reference_on_a_targeted_panel(discovery):
    few = trained(discovery.expression, params={"top": 4, "coxen_fdr": 1})
    panel = discovery.expression[few.signature.panel.features]
    assert panel.shape[1] <= 4
    assert (refused(few, panel), refused(few, 2**panel), refused(few, panel * 0)) == (0, 1, 1)


def test_a_targeted_panel_scores_without_sentinels(scorer, new_patients, values):
    panel = scored(scorer, new_patients.expression[scorer.signature.panel.features])
    np.testing.assert_array_equal(panel.score, scorer.score(values).score)


def test_spoiled_sentinels_alone_give_a_no_call(scorer, new_patients):
    frame = new_patients.expression.copy()
    frame[scorer.signature.panel.sentinels] += 5
    assert all("sentinel" in reason for reason in scored(scorer, frame).reason)


def test_missing_features_take_the_mean_up_to_the_limit_and_are_named(scorer, values):
    features = scorer.signature.panel.features
    allowed = len(features) // 20
    x = np.repeat(values[:1], 4, axis=0)
    x[0, :allowed], x[1, :allowed] = np.nan, scorer.mean[:allowed]
    x[2, : allowed + 1], x[3] = np.nan, np.nan
    result = scorer.score(x)
    assert result.score[0] == result.score[1]
    assert all(feature in result.reason[0] for feature in features[:allowed])
    assert result.call[2:].tolist() == ["no-call", "no-call"]
    assert features[0] in result.reason[2]


@pytest.mark.parametrize("blank", [slice(0, 1), slice(10, 30)], ids=["weighted", "unweighted"])
def test_the_limit_on_missing_features_holds_for_all_and_for_the_weighted(scorer, values, blank):
    weights = dict.fromkeys(scorer.signature.panel.features[:10], 1.0)
    path = ScoringPath(scorer.signature.model_copy(update={"weights": weights}), scorer.method)
    x = np.repeat(values[:1], 2, axis=0)
    x[0, blank], x[1, 10] = np.nan, np.nan
    assert (path.score(x).call == "no-call").tolist() == [True, False]


def test_a_score_outside_the_declared_range_is_a_no_call(scorer, values):
    scores = scorer.score(values).score
    meaning = scorer.signature.meaning.model_copy(update={"unit": "probability"})
    path = ScoringPath(scorer.signature.model_copy(update={"meaning": meaning}), scorer.method)
    inside = (scores >= 0) & (scores <= 1)
    assert inside.any() and (scores < 0).any() and (scores > 1).any()
    np.testing.assert_array_equal(path.score(values).score, np.where(inside, scores, np.nan))


def test_drift_warns_of_a_moved_batch_and_changes_no_score(registry, new_patients, scorer):
    assert registry.score("sim", new_patients.expression).attrs["warnings"] == []
    moved = new_patients.expression + 0.5
    results = registry.score("sim", moved)
    assert "sits away from the reference" in results.attrs["warnings"][0]
    few = registry.score("sim", moved.iloc[:19])
    assert few.attrs["warnings"] == []
    np.testing.assert_array_equal(few["score"], results["score"][:19])
