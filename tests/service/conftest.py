import json
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from concord_registry import Registry
from concord_registry.service.app import create_app
from concord_registry.service.settings import Settings
from tests.service.support import bearer, served  # noqa: F401
from tests.trials.support import keys, staffed  # noqa: F401


@pytest.fixture
def store(served, copy_of):  # noqa: F811
    return copy_of(served / "store")


@pytest.fixture(scope="session")
def tokens(served):  # noqa: F811
    """By role; and `all`, `expired` and `revoked`, which have every role."""
    return json.loads((served / "tokens.json").read_text())


@pytest.fixture
def replica(store, tokens):
    """`replica(**settings)` gives a client of a new service on this test's store."""
    with ExitStack() as stack:

        def start(**settings):
            registry = Registry(store)
            stack.callback(registry.close)
            app = create_app(registry, Settings(**settings))
            return stack.enter_context(TestClient(app, headers=bearer(tokens["all"])))

        yield start


@pytest.fixture
def client(replica):
    return replica()
