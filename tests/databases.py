"""Runs the tests of the store, trials, audit and service on PostgreSQL too, as slow tests."""

import shutil
from contextlib import closing
from functools import partial

import pytest

from concord_registry.store.records import Records
from tests.servers import postgres_server
from tests.support import ON_SERVER

ON_BOTH = (
    "tests/audit/",
    "tests/core/test_locking",
    "tests/core/test_store",
    "tests/deploy/test_backup",
    "tests/deploy/test_format_1",
    "tests/deploy/test_releases",
    "tests/deploy/test_sync",
    "tests/deploy/test_upgrading",
    "tests/service/",
    "tests/trials/",
)


def pytest_generate_tests(metafunc):
    """A test that is marked `sqlite` is about the embedded database's file."""
    test = metafunc.definition
    wanted = test.nodeid.startswith(ON_BOTH) and not test.get_closest_marker("sqlite")
    if wanted and "database" in metafunc.fixturenames:
        both = ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
        metafunc.parametrize("database", both)


@pytest.fixture(scope="session")
def postgres():
    with postgres_server("fsync=off") as server:
        yield server


@pytest.fixture
def database():
    return "sqlite"


def move_records(folder, url):
    """Move a store's records to a server. Its MLflow stays in the folder."""
    from concord_registry.store.copy import copy_rows

    source, target = Records(folder, ""), Records(folder / "none", url)
    with closing(source), closing(target), source.reading() as view:
        target.create(partial(copy_rows, view))
    (folder / "records.db").unlink()


@pytest.fixture
def copy_of(database, tmp_path, request, monkeypatch):
    """`copy_of(store)` gives this test's own copy, with its records in this test's database."""
    opened = []

    def configured(records, folder, url=None, init=Records.__init__):
        # CONCORD_DATABASE_URL would also reach the other stores that a test opens.
        init(records, folder, ON_SERVER.get(folder) if url is None else url)
        opened.append(records)

    def copy(original):
        folder = shutil.copytree(original, tmp_path / "store")
        if database == "postgresql":
            url = request.getfixturevalue("postgres").new_database()
            move_records(folder, url)
            monkeypatch.setitem(ON_SERVER, folder, url)
            monkeypatch.setenv("CONCORD_STORE", str(folder))
            monkeypatch.setattr(Records, "__init__", configured)
        return folder

    yield copy
    for records in opened:
        records.close()
