"""Each example protocol on public patients: Hatzis 2011, and METABRIC (Curtis 2012)."""

import shutil

import numpy as np
import pandas as pd
import pytest

from concord_contracts.errors import StateError
from concord_registry import Registry
from concord_registry.cohorts.expression import read_expression
from concord_registry.documents import read_yaml
from tests.trials.test_design import PROTOCOLS

pytestmark = pytest.mark.slow
STUDIES = ("paclitaxel-gem", "doxorubicin-gem", "paclitaxel-breast", "endorse-metabric")


@pytest.fixture(scope="session")
def trained(once, staffed, keys, data):
    def build(folder):
        shutil.copytree(staffed, folder, dirs_exist_ok=True)
        owner, approver = Registry(folder), Registry(folder, keys / "approver")
        for name in STUDIES:
            version = owner.train(data.parent / "studies" / f"{name}.yaml")
            owner.lock(version.ref, "ready")
            approver.approve(version.ref, "reviewed", accept_cautions=True)
        owner.close()
        approver.close()

    return once("public-trials", build)


@pytest.mark.parametrize("path", PROTOCOLS, ids=lambda path: path.stem)
def test_an_example_runs_on_public_patients_to_a_bundle_that_verifies(
    path, trained, data, tmp_path
):
    registry, protocol = Registry(shutil.copytree(trained, tmp_path / "store")), read_yaml(path)
    folder = "metabric_489" if "risk" in protocol["signatures"] else "breast_hatzis_validation"
    cohort = read_expression(data / folder / "expression.parquet")
    values = pd.DataFrame(cohort.x, cohort.samples, cohort.features).iloc[:180]
    # The variables are simulated, as only the expression bears on what is tested.
    chance = np.random.default_rng(0)
    table = pd.DataFrame({"sample": values.index, "subject": [f"P-{n:03}" for n in range(180)]})
    for name, levels in protocol.get("variables", {}).items():
        table[name] = chance.choice(levels if isinstance(levels, list) else range(5, 40), 180)
    trial = registry.trial_open(protocol, accept_cautions=True).name
    for start in range(0, 180, 60):
        try:
            registry.trial_assign(trial, values.iloc[start : start + 60], table)
        except StateError as error:
            assert "is held" in error.cause
            held = registry.trial_status(trial).holds["entry"].iloc[-1]
            registry.trial_release(trial, int(held), "another cohort than the reference")
    registry.trial_close(trial, "complete")
    status = registry.trial_status(trial)
    if "analysis" in protocol:
        clinical = pd.read_csv(data / folder / "clinical.csv").merge(table[["sample", "subject"]])
        analysis = registry.trial_analyse(trial, clinical)
        assert analysis.primary.p is not None, analysis.conclusion
        assert "CONSORT" in analysis.report().html()
    registry.audit_verify()
    registry.audit_export(tmp_path / "bundle.zip", trial=trial)
    found = registry.audit_verify_bundle(tmp_path / "bundle.zip", registry.people_key())
    registry.close()
    assert found.assignments == 180
    assert found.draws == status.summary["randomised"] > 20
