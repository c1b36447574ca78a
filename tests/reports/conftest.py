import shutil

import pytest

from concord_contracts.simulation import patients
from concord_registry import Registry
from tests.reports.support import MARKUP
from tests.support import study


@pytest.fixture(scope="session")
def family(once, template):
    """`sim:2` has three calls, `sim:3` bridges it without two features, and `both` combines two."""

    def build(folder):
        shutil.copytree(template, folder, dirs_exist_ok=True)
        registry = Registry(folder)
        registry.rethreshold("sim:1", [0.25, 0.75], MARKUP, calls=["low", "$mid^$", "high"])
        lost = registry.show("sim:1")["features"][:2]
        registry.bridge(
            "sim:2", patients(60, seed=5).expression.drop(columns=lost) + 0.2, representative=True
        )
        registry.lock(registry.train(study(name="other", params={"top": 30})).ref, "to combine")
        both = {
            "name": "both",
            "method": "combination-regression",
            "intended_use": MARKUP,
            "components": ["sim:1", "other"],
            "cohorts": study()["cohorts"],
        }
        registry.lock(registry.train(both).ref, MARKUP)
        registry.close()

    return once("reports-family", build)


@pytest.fixture
def store(family, tmp_path):
    return shutil.copytree(family, tmp_path / "store")
