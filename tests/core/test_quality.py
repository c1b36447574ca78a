"""No guess becomes a call."""

import numpy as np
import pytest

from concord_contracts.simulation import patients
from concord_registry.plugins import Plugins
from concord_registry.signatures.card import cautions
from concord_registry.signatures.path import ScoringPath
from concord_registry.training.fit import fit_signature
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import read_study
from tests.support import study

pytestmark = pytest.mark.fast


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
    assert refused(scorer, patients(1000, seed=9).expression) <= 0.01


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
        (lambda x: x * np.log(2), "normalised in another way|another base"),
        (lambda x: x.rank(axis=1, pct=True), "ranks"),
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
    assert refused(on_z_scores, shifted(standardise(log2))) >= 0.99


def test_a_reversed_sign_is_seen_on_a_standardised_scale(discovery, new_patients, standardise):
    def skewed(frame):
        """Like real genes, these have one long tail."""
        return np.exp(standardise(frame) / 2) - 1.13

    scorer, new = trained(skewed(discovery.expression)), skewed(new_patients.expression)
    assert refused(scorer, new) <= 0.02
    assert refused(scorer, -new) >= 0.99
    assert "sign may be reversed" in " ".join(scored(scorer, -new).reason)


def test_a_small_reference_calls_its_own_samples():
    noise = np.random.default_rng(0).normal(size=patients().expression[:10].shape)
    reference = patients().expression[:10] * 0 + patients().expression.mean() + noise
    scorer = trained(reference, method="ridge", cohorts={"training": study()["cohorts"]["tuning"]})
    assert set(scored(scorer, reference).reason) == {""}
    assert refused(scorer, reference * 0 + reference.mean()) == 1


def test_a_signature_says_what_its_qc_cannot_see(scorer, on_z_scores):
    assert cautions(scorer.signature) == []
    assert "arrived standardised" in " ".join(cautions(on_z_scores.signature))


def test_a_sparse_reference_allows_zeros_but_not_only_zeros(discovery, new_patients):
    sparse = trained((discovery.expression - 9.5).clip(lower=0))
    assert refused(sparse, (patients(1000, seed=8).expression - 9.5).clip(lower=0)) <= 0.03
    assert refused(sparse, new_patients.expression * 0) == 1


def wrong(scorer, frame, spoilt):
    """The share of samples whose call changes to another."""
    right, calls = scored(scorer, frame).call, scored(scorer, spoilt).call
    return np.mean((calls != right) & (calls != "no-call") & (right != "no-call"))


@pytest.fixture(scope="module")
def many():
    return patients(400, seed=21).expression


@pytest.mark.parametrize("absent", [0, 0.05, 0.25, 1])
def test_ids_shifted_among_genes_of_one_level_get_no_calls(scorer, discovery, many, absent):
    sentinels = scorer.signature.panel.sentinels
    by_level = many[discovery.expression.mean().sort_values().index]
    spoilt = shifted(by_level).drop(columns=sentinels[: round(absent * len(sentinels))])
    assert refused(scorer, spoilt) >= 0.99


def test_noise_at_the_genes_means_and_sds_gets_no_calls(scorer, many):
    noise = many * 0 + np.random.default_rng(0).normal(many.mean(), many.std(), many.shape)
    assert refused(scorer, noise) >= 0.99


@pytest.mark.parametrize(("offset", "scale"), [(0.5, 1), (-1, 1), (1.2, 0.85), (-0.5, 1.1)])
def test_an_offset_and_a_slope_are_undone(scorer, many, offset, scale):
    before, after = scored(scorer, many), scored(scorer, many * scale + offset)
    assert wrong(scorer, many, many * scale + offset) == 0
    assert np.mean(after.call == "no-call") < 0.05
    # It is exact for every sample that has no anchor near the limit for outliers.
    baseline = scorer.signature.reference.quality.baseline
    z = (many[baseline.genes] - baseline.mean) / baseline.sd
    plain, moved = z.abs().max(axis=1) < 3, np.abs(after.score - before.score)
    assert plain.sum() > 100
    assert np.nanmax(moved[plain]) < 1e-9
    assert np.nanmax(moved) < 0.02 * np.nanstd(before.score)


def test_the_correction_is_a_weighted_regression_on_the_reference(scorer, discovery, many):
    anchors = scorer.signature.reference.quality.baseline.genes
    mean, sd = discovery.expression[anchors].mean(), discovery.expression[anchors].std()
    sample = many.iloc[0] * 0.9 + 1
    slope, intercept = np.polyfit(mean, sample[anchors], 1, w=1 / sd.clip(lower=sd.median()))
    found = scorer.corrected(sample[scorer.reads].to_numpy()[None])[0]
    np.testing.assert_allclose(found, (sample[scorer.reads] - intercept) / slope, rtol=1e-9)


def test_a_failed_sentinel_hardly_moves_the_score(scorer, many):
    panel = scorer.signature.panel
    anchor = min(set(scorer.signature.reference.quality.baseline.genes) - set(panel.features))
    before, after = scored(scorer, many), scored(scorer, many.assign(**{anchor: 1e6}))
    assert np.nanmax(np.abs(after.score - before.score)) < 0.05 * np.nanstd(before.score)


def test_standardised_values_are_scored_as_they_are(on_z_scores, many, standardise):
    values = standardise(many)[on_z_scores.reads].to_numpy() + 0.1
    np.testing.assert_array_equal(on_z_scores.corrected(values), values)


@pytest.fixture(scope="module")
def few(discovery):
    """A signature in which one gene can change many calls."""
    return trained(discovery.expression, params={"top": 8, "coxen_fdr": 1}, max_missing=0.3)


@pytest.mark.parametrize("value", [-5, 40, np.nan])
def test_a_failed_gene_gives_no_wrong_call_and_leaves_the_clear_ones(few, many, value):
    gene = max(few.signature.weights, key=lambda f: abs(few.signature.weights[f]))
    failed, blank = many.assign(**{gene: value}), many.assign(**{gene: np.nan})
    assert wrong(few, many, failed) <= 0.01
    assert 0.1 < refused(few, failed) < 0.7
    result = scored(few, failed)
    assert np.mean([gene in reason for reason in result.reason]) > 0.99
    # A failed gene that is also an anchor moves the correction a little.
    assert np.nanmax(np.abs(result.score - scored(few, blank).score)) < 0.05


def test_a_value_in_range_but_at_odds_with_its_partners_does_not_decide_a_call(few, many):
    gene = max(few.signature.weights, key=lambda f: abs(few.signature.weights[f]))
    failed = many.assign(**{gene: many[gene].mean() - 5 * many[gene].std()})
    result, values = scored(few, failed), failed[few.reads].to_numpy()
    unchecked = few.model.call(few.model.score(few.measure(values)))
    assert np.mean(unchecked != scored(few, many).call) > 0.2
    assert wrong(few, many, failed) <= 0.01
    assert "at odds" in " ".join(result.reason)


def test_no_signal_in_a_gene_that_always_had_some_does_not_decide_a_call(discovery, many, few):
    gene = max(few.signature.weights, key=lambda f: abs(few.signature.weights[f]))
    usual = discovery.expression[gene]
    # The assay's floor lies just below the gene's range, too near for its partners to object.
    floor = usual.min() - 0.8 * usual.std()

    def floored(frame):
        return frame.clip(lower=floor) - floor

    scorer = trained(floored(discovery.expression), params={"top": 8, "coxen_fdr": 1})
    assert gene in scorer.signature.weights
    assert wrong(scorer, floored(many), floored(many).assign(**{gene: 0.0})) <= 0.01


def test_the_range_of_a_score_does_not_rest_on_the_weights_signs(few, many):
    weights = {gene: abs(weight) for gene, weight in few.signature.weights.items()}
    unsigned = ScoringPath(few.signature.model_copy(update={"weights": weights}), few.method)
    ordered = sorted(weights, key=few.signature.weights.get)
    assert few.signature.weights[ordered[0]] < 0 < few.signature.weights[ordered[-1]]
    lacking = many.drop(columns=[ordered[0], ordered[-1]])
    assert scored(unsigned, lacking).call.tolist() == scored(few, lacking).call.tolist()


def test_a_targeted_panel_gets_no_calls_until_it_has_a_version_of_its_own(scorer, discovery, many):
    features = scorer.signature.panel.features
    result = scored(scorer, many[features])
    assert set(result.call) == {"no-call"}
    assert "cannot be checked" in result.reason[0]
    own = trained(discovery.expression[features])
    assert refused(own, many[features]) <= 0.02
    assert refused(own, shifted(many[features])) == 1


def test_spoiled_sentinels_alone_give_a_no_call(scorer, new_patients):
    frame = new_patients.expression.copy()
    frame[scorer.signature.panel.sentinels] += 5
    assert refused(scorer, frame) == 1


def test_missing_features_take_the_mean_up_to_the_limit_and_are_named(scorer, values):
    features = scorer.signature.panel.features
    allowed, clearest = len(features) // 20, np.nanargmax(scorer.score(values).score)
    x = np.repeat(values[[clearest]], 3, axis=0)
    x[0, :allowed], x[1, : allowed + 1], x[2] = np.nan, np.nan, np.nan
    result, filled = scorer.score(x), scorer.measure(x[:1])
    filled[0, :allowed] = scorer.mean[:allowed]
    assert result.score[0] == scorer.model.score(filled)[0]
    assert all(feature in result.reason[0] for feature in features[:allowed])
    assert result.call[1:].tolist() == ["no-call", "no-call"]
    assert features[0] in result.reason[1]


@pytest.mark.parametrize("blank", [slice(0, 1), slice(10, 30)], ids=["weighted", "unweighted"])
def test_the_limit_on_missing_features_holds_for_all_and_for_the_weighted(scorer, values, blank):
    weights = dict.fromkeys(scorer.signature.panel.features[:10], 1.0)
    path = ScoringPath(scorer.signature.model_copy(update={"weights": weights}), scorer.method)
    x = np.repeat(values[[np.nanargmax(scorer.score(values).score)]], 2, axis=0)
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
    moved = new_patients.expression + np.resize([0.5, -0.5], new_patients.expression.shape[1])
    results = registry.score("sim", moved)
    assert "sits away from the reference" in results.attrs["warnings"][0]
    few = registry.score("sim", moved.iloc[:19])
    assert few.attrs["warnings"] == []
    np.testing.assert_array_equal(few["score"], results["score"][:19])
