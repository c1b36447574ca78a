"""A bridge must not move calls because its patients differ."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest

from concord_contracts.errors import FitError
from concord_contracts.simulation import patients
from concord_registry import Registry
from tests.deploy.make_release_store import GENES, RELEASES, write_key
from tests.support import cohort, study


@pytest.fixture
def sensitive(registry, new_patients):
    """A subgroup on the reference's own assay, all of whom the parent calls sensitive."""
    results = registry.score("sim", new_patients.expression)
    return new_patients.expression[(results["call"] == "sensitive").to_numpy()]


def report(registry, ref):
    return dict(registry.diagnostics(ref)[0].rows)


def cautions(registry, ref):
    return " ".join(registry.show(ref)["cautions"])


def test_changed_calls_are_counted_and_refused_without_the_statement(registry, sensitive):
    with pytest.raises(FitError, match="--representative") as refused:
        registry.bridge("sim", sensitive)
    assert len(registry.list()) == 2

    ref = registry.lock(registry.bridge("sim", sensitive, representative=True).ref, "test").ref
    after = registry.score(ref, sensitive)["call"]
    changed, compared = (after == "resistant").sum(), (after != "no-call").sum()
    said = f"{changed} of {compared} calls ({changed} sensitive to resistant)"
    assert changed > 0 and said in refused.value.cause
    assert said in cautions(registry, ref) and "author's statement" in cautions(registry, ref)
    assert report(registry, ref)["reference calls changed from the parent's"] == changed


def test_the_command_freezes_the_statement(concord, sensitive, tmp_path):
    sensitive.to_csv(tmp_path / "subgroup.csv")
    assert concord("bridge", "sim", tmp_path / "subgroup.csv").code == 2
    ran = concord("bridge", "sim", tmp_path / "subgroup.csv", "--representative", "--json")
    assert json.loads(ran.out)["provenance"]["representative"] is True


@pytest.mark.parametrize("disguise", ["map", "transform", "panel", "logged twice"])
def test_a_file_in_another_form_hides_no_change(registry, sensitive, disguise):
    ids = pd.DataFrame({"probe": "p" + sensitive.columns, "gene": sensitive.columns})
    frame, options = {
        "map": (sensitive.add_prefix("p"), {"map": {"file": ids, "from": "probe", "to": "gene"}}),
        "transform": ((2**sensitive - 1).clip(lower=0), {"transform": "log2"}),
        "panel": (sensitive[registry.show("sim")["features"][2:]], {}),
        "logged twice": (sensitive.clip(lower=0), {"transform": "log2"}),
    }[disguise]
    with pytest.raises(FitError, match="sensitive to resistant"):
        registry.bridge("sim", frame, **options)


def test_a_parent_with_a_transform_is_compared_on_logged_values(registry, discovery, sensitive):
    unlogged = (2**discovery.expression - 1).clip(lower=0)
    tuning = cohort(discovery, outcome={"response": "response"}, transform="log2")
    cohorts = study()["cohorts"] | {"tuning": tuning | {"expression": unlogged}}
    parent = registry.train(study(name="raw", cohorts=cohorts))
    with pytest.raises(FitError, match="sensitive to resistant"):
        registry.bridge(parent.ref, sensitive)


def test_the_own_reference_and_a_panel_of_it_need_no_statement(registry, discovery):
    whole = registry.bridge("sim:1", discovery.expression)
    assert report(registry, whole.ref)["reference samples compared with the parent"] > 100
    assert registry.show(whole.ref)["cautions"] == registry.show("sim:1")["cautions"]

    panel = discovery.expression[registry.show("sim:1")["features"]]
    ref = registry.lock(registry.bridge("sim:1", panel, name="panel").ref, "test").ref
    assert "intended population" not in cautions(registry, ref)
    assert (registry.score(ref, panel)["call"] != "no-call").mean() > 0.95


def test_the_own_reference_measured_again_is_not_blamed_on_its_patients(registry, discovery):
    heaviest = max(weights := registry.show("sim")["weights"], key=lambda gene: abs(weights[gene]))
    again = discovery.expression.copy()
    again[heaviest] += np.sign(weights[heaviest]) * again[heaviest].std()
    with pytest.raises(FitError, match="the parent's own reference"):
        registry.bridge("sim", again)


def test_samples_that_the_parent_cannot_score_leave_a_caution(registry, sensitive):
    rng, genes = np.random.default_rng(0), sensitive.shape[1]
    elsewhere = sensitive * rng.uniform(0.5, 2, genes) + rng.normal(0, 3, genes)
    assert "could not be checked" in cautions(registry, registry.bridge("sim:1", elsewhere).ref)
    stated = registry.bridge("sim:1", elsewhere, representative=True)
    assert "could not be checked" not in cautions(registry, stated.ref)


def test_a_bridge_announces_its_own_no_calls(registry, new_patients, caplog):
    frame = new_patients.expression.iloc[:30].copy()
    frame.iloc[:2] = 7.0
    ref = registry.lock(registry.bridge("sim", frame, representative=True).ref, "test").ref
    failed = (registry.score(ref, frame)["call"] == "no-call").sum()
    assert report(registry, ref)["reference samples that get no call"] == failed >= 2
    assert f"{failed} of its 30 reference samples get no call" in cautions(registry, ref)
    assert f"no call to {frame.index[0]}" in caplog.text
    again = registry.bridge(ref, new_patients.expression, representative=True)
    assert "get no call" not in cautions(registry, again.ref)


def test_a_released_version_bridges_to_the_current_format(tmp_path):
    with tarfile.open(RELEASES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    registry = Registry(tmp_path / "store", write_key(tmp_path, "owner"))
    registry.store_upgrade()
    reference = patients(150).expression.iloc[:, :GENES]
    ref = registry.bridge("coxen-pcr", reference, name="current", representative=True).ref
    registry.export(registry.lock(ref, "test").ref, tmp_path / "current.json")
    exported = json.loads((tmp_path / "current.json").read_text())
    assert json.loads(json.loads(exported["payload"])["document"])["format"] == 2
    registry.close()
