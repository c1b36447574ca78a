"""Nobody puts a version to use without seeing its cautions and validations."""

import zipfile

import pytest

from concord_contracts.errors import StateError
from concord_contracts.simulation import patients
from tests.support import cohort, study
from tests.trials.support import count, protocol

UNVALIDATED = "no independent validation"


def validate(registry, ref, simulated):
    return registry.validate(ref, simulated.expression, simulated.clinical, response="response")


def test_an_unvalidated_version_needs_its_caution_accepted(concord, acting, store):
    acting("author").lock("sim-draft", "frozen")
    before = count(store, "approve")
    refused = concord("approve", "sim-draft", "--reason", "read")
    assert refused.code == 2
    assert UNVALIDATED in refused.err and "--accept-cautions" in refused.err
    assert count(store, "approve") == before

    accepted = concord("approve", "sim-draft", "--reason", "read", "--accept-cautions")
    assert accepted.code == 0, accepted.err
    assert UNVALIDATED in accepted.err
    assert UNVALIDATED in concord("show", "sim-draft").out


def test_an_independent_validation_is_shown_and_needs_no_acceptance(concord, acting, new_patients):
    author = acting("author")
    ref = author.lock(author.rethreshold("sim:1", [0.7], "new", scale="percentile").ref, "x").ref
    figure = validate(author, ref, new_patients).headline.estimate
    ran = concord("approve", ref, "--reason", "read")
    assert ran.code == 0, ran.err
    assert f"AUC {figure:.3f}" in ran.err and "independent, n = " in ran.err


def test_a_parents_validation_does_not_count(registry, acting, new_patients):
    validate(registry, "sim:1", new_patients)
    ref = registry.lock(
        registry.rethreshold("sim:1", [0.7], "new", scale="percentile").ref, "x"
    ).ref
    with pytest.raises(StateError, match=UNVALIDATED):
        acting("approver").approve(ref, "read")


def test_a_validated_version_with_a_caution_is_refused(registry, acting, new_patients):
    training = cohort(patients(), outcome={"response": "response"})
    lone = study(name="lone", method="coxen-lda", cohorts={"training": training})
    ref = registry.lock(registry.train(lone).ref, "frozen").ref
    assert validate(registry, ref, new_patients).basis == "independent"
    cautions = registry.show(ref)["cautions"]
    with pytest.raises(StateError, match="co-expression was not checked"):
        acting("approver").approve(ref, "read")
    version = acting("approver").approve(ref, "read", accept_cautions=True)
    assert list(version.signed("approve")[0].accepted_cautions) == cautions


def test_each_approver_accepts_a_caution_once(registry, acting):
    """The store's approver accepted the cautions of both versions. Its owner has not."""
    acting("approver").trial_open(protocol(trial="U"))
    with pytest.raises(StateError, match=UNVALIDATED):
        registry.trial_open(protocol(trial="V"))
    assert list(registry.trial_list()["trial"]) == ["T", "U"]
    registry.trial_open(protocol(trial="V"), accept_cautions=True)
    registry.trial_amend("V", protocol=protocol(trial="V", retests=1), reason="the same version")

    registry.trial_amend("V", "sim:2", reason="a preview", dry_run=True)
    with pytest.raises(StateError, match=UNVALIDATED):
        registry.trial_amend("V", "sim:2", reason="another version")
    registry.trial_amend("V", "sim:2", reason="another version", accept_cautions=True)
    registry.audit_verify()


def test_the_log_card_and_bundles_give_the_accepted_text(registry, tmp_path):
    log = registry.audit_log().set_index("kind")["detail"]
    assert all(UNVALIDATED in detail for detail in log[["approve", "open"]])
    registry.report("sim:1").save(tmp_path / "card.html")
    assert UNVALIDATED in (tmp_path / "card.html").read_text()
    for about in ({"trial": "T"}, {"version": "sim:1"}):
        registry.audit_export(tmp_path / "bundle.zip", **about)
        with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
            assert UNVALIDATED in bundle.read("index.html").decode()
