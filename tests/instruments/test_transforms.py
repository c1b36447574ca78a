"""What holds for every transform, and instruments' files in each workflow."""

import gzip
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from concord_contracts import InputError, Transformed
from concord_contracts.errors import IntegrityError, PluginError, RefusedError, StateError
from concord_contracts.transform_checks import TRANSFORM_CHECKS, TransformSubject
from concord_registry import Registry
from concord_registry.service.app import create_app
from concord_registry.service.settings import Settings
from concord_registry.store.keys import create_key
from concord_transforms import delta_ct, logarithms, nanostring
from tests.docs.reference import DOCS
from tests.instruments.support import (
    DELTA_CT,
    REFERENCES,
    WEIGHTS,
    counts,
    expression,
    lanes_tar,
    lock_sum,
    quantstudio,
    rcc,
    relative,
    wells,
)
from tests.service.support import bearer

REFERENCE = expression(80, 1, "R")
BY_GENES = {"name": "reference-genes", "genes": REFERENCES}


@pytest.mark.parametrize("name", ["log2", "log-cpm", "reference-genes", "nanostring", "delta-ct"])
def test_each_transform_conforms(concord, name):
    ran = concord("plugin", "check", name)
    assert ran.code == 0, ran.err


def test_the_manuals_transform_conforms():
    (code,) = re.findall(r"^```py\n(.*?)^```", (DOCS / "plugins.md").read_text(), re.M | re.S)
    exec(code, module := {})
    subject = TransformSubject(module["concord_transforms"]()[0])
    for check in TRANSFORM_CHECKS.values():
        check(subject)
    assert len(subject.fit()[0]["genes"]) == 10


def test_the_checks_catch_a_transform_that_uses_its_batch(monkeypatch):
    def centred(self, values, max_missing):
        return Transformed(np.log2(values) - np.log2(values).mean(axis=0))

    monkeypatch.setattr(logarithms.FittedLog2, "apply", centred)
    with pytest.raises(PluginError, match="another result alone than in a batch"):
        for check in TRANSFORM_CHECKS.values():
            check(TransformSubject(logarithms.Log2()))


def test_reference_genes_remove_the_amount_of_rna(registry, tmp_path):
    lock_sum(registry, tmp_path, REFERENCE, BY_GENES)
    new = expression(3, 2)
    new.loc["P002", "REF3"] = np.nan
    results = registry.score("sum", new + 5)
    np.testing.assert_allclose(results["score"][:2], (relative(new) @ WEIGHTS)[:2])
    assert results["reason"][2] == "reference genes have no usable value: REF3"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("delta_ct", "Did you mean 'delta-ct'"),
        ("reference-genes", "`genes` is missing"),
        ({"name": "log2", "genes": ["A"]}, "`genes` is not a known key"),
        ("{name: reference-genes, genes: [REF9]}", "has no reference gene 'REF9'"),
        ("nanostring", "needs the control probes POS_A"),
    ],
)
def test_a_transform_that_cannot_apply_is_refused(registry, tmp_path, transform, message):
    with pytest.raises(RefusedError, match=message):
        lock_sum(registry, tmp_path, REFERENCE + 10, transform)


def never_fails(apply):
    return lambda *arguments: replace(apply(*arguments), faults={})


@pytest.mark.parametrize(
    ("transform", "target", "name", "upgraded"),
    [
        (DELTA_CT, delta_ct.FittedDeltaCt, "apply", never_fails(delta_ct.FittedDeltaCt.apply)),
        (DELTA_CT, delta_ct, "combine_wells", lambda w, *_: (w[..., :3].mean(2), w[..., 0] < 0)),
        ("nanostring", nanostring, "linearity", lambda positives: np.ones(len(positives))),
        ("nanostring", nanostring, "_logs", lambda counts, *_: np.log2(counts + 1)),
    ],
)
def test_an_upgrade_that_changes_a_transform_stops_its_signatures(
    registry, store, tmp_path, monkeypatch, transform, target, name, upgraded
):
    plate = transform == DELTA_CT
    raw = wells(REFERENCE) if plate else lanes_tar(tmp_path / "r.tar", counts(REFERENCE))
    lock_sum(registry, tmp_path, raw, transform)
    monkeypatch.setattr(target, name, upgraded)
    with pytest.raises(IntegrityError, match="transform"):
        Registry(store).score("sum", raw)


def test_a_bridge_takes_a_transform_as_a_study_does(registry, concord, tmp_path):
    lock_sum(registry, tmp_path, REFERENCE, BY_GENES)
    plate = tmp_path / "plate.txt"
    plate.write_text(quantstudio(wells(expression(60, 5))))
    transform = "{name: delta-ct, reference_genes: [REF1, REF2, REF3]}"
    ran = concord("bridge", "sum", plate, "--transform", transform, "--representative")
    assert ran.code == 0, ran.err
    registry.lock("sum:2", "test")
    new = expression(20, 6)
    old, bridged = registry.score("sum:1", new), registry.score("sum:2", wells(new))
    assert old["score"].corr(bridged["score"]) > 0.99


def test_a_model_is_trained_and_validated_on_rcc_files(registry, tmp_path):
    def cohort(seed, prefix):
        levels = expression(80, seed, prefix)
        clinical = (relative(levels)["GENE01"] > -5).astype(int).rename("response")
        path = lanes_tar(tmp_path / f"{prefix}.tar", counts(levels))
        return path, clinical.rename_axis("sample").reset_index()

    path, clinical = cohort(1, "T")
    training = {"expression": path, "clinical": clinical, "outcome": {"response": "response"}}
    study = {"name": "fit", "method": "ridge", "intended_use": "SIMULATED"}
    with pytest.raises(InputError, match="no probe of the class Housekeeping"):
        plain = training | {"expression": counts(expression(80, 1, "T"))}
        registry.train(study | {"cohorts": {"training": plain | {"transform": "nanostring"}}})
    registry.train(study | {"cohorts": {"training": training | {"transform": "nanostring"}}})
    registry.lock("fit:1", "test")
    assert registry.show("fit:1")["features"] == list(WEIGHTS.index)
    path, clinical = cohort(2, "V")
    found = registry.validate("fit:1", path, clinical, response="response")
    assert found.headline.estimate > 0.9


def test_trial_runs_and_uploads_take_instruments_files(registry, store, tmp_path):
    lock_sum(registry, tmp_path, wells(REFERENCE), DELTA_CT, name="pcr")
    lock_sum(registry, tmp_path, lanes_tar(tmp_path / "r.tar", counts(REFERENCE)), "nanostring")
    create_key(tmp_path / "approver")
    registry.people_add("Approver", tmp_path / "approver.pub", "approver")
    approver = Registry(store, tmp_path / "approver")
    run = expression(4, 2).rename({"P003": "CONTROL"})
    usual = (relative(run) @ WEIGHTS)["CONTROL"]
    terms = {
        "arms": {"low": "A", "high": "B", "no-call": "C"},
        "controls": {"CONTROL": {"low": usual - 1, "high": usual + 1}},
    }
    for trial, ref in (("PCR", "pcr:1"), ("RCC", "sum:1")):
        approver.approve(ref, "test", accept_cautions=True)
        approver.trial_open(terms | {"trial": trial, "signature": ref})

    plate = wells(run)
    contaminated = plate.replace("Undetermined", "30")
    with pytest.raises(StateError, match=r"assigned nobody.*no-template control amplified"):
        registry.trial_assign("PCR", contaminated.replace({"sample": {"P000": "P009"}}))
    lanes = [
        (f"{n}.RCC.gz", gzip.compress(rcc(lane).encode()))
        for n, (_, lane) in enumerate(counts(run).iterrows())
    ]
    token = registry.people_token("Laboratory", "operator").secret
    with TestClient(create_app(registry, Settings()), headers=bearer(token)) as client:
        for trial, files in (("PCR", [("plate.txt", quantstudio(plate))]), ("RCC", lanes)):
            answer = client.post(f"/v1/trials/{trial}/assign", files=[("file", f) for f in files])
            assert answer.status_code == 200, answer.text
            assigned = pd.DataFrame(answer.json()["assignments"])
            assert assigned["subject"].tolist() == ["P000", "P001", "P002"]
            np.testing.assert_allclose(assigned["score"], (relative(run) @ WEIGHTS)[:3], atol=0.6)
        archive = lanes_tar(tmp_path / "run.tar", counts(run)).read_bytes()
        answer = client.post("/v1/signatures/sum:1/score", files={"file": ("run", archive)})
        assert [row["sample"] for row in answer.json()["results"]] == list(run.index)
