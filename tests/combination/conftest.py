import shutil

import pytest

from concord_registry import Registry
from tests.combination.support import DRUGS, independence, regression
from tests.coxen.support import gem


@pytest.fixture(scope="session")
def combined(once, template):
    """The template, with a locked model of each drug, `pair` and `fitted`."""

    def build(folder):
        registry = Registry(shutil.copytree(template, folder, dirs_exist_ok=True))
        for study in [*map(gem, DRUGS), independence(), regression()]:
            registry.lock(registry.train(study).ref, "for the tests")
        registry.close()

    return once("combined", build)


@pytest.fixture
def store(combined, tmp_path):
    return shutil.copytree(combined, tmp_path / "store")
