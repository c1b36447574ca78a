import shutil

import pytest

from concord_registry import Registry
from tests.endorse.support import prognosis


@pytest.fixture(scope="session")
def trained(once, template):
    """The common store, with `prognosis:1` locked."""

    def build(folder):
        registry = Registry(shutil.copytree(template, folder, dirs_exist_ok=True))
        registry.lock(registry.train(prognosis()).ref, "for the tests")
        registry.close()

    return once("endorse", build)


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "store")
