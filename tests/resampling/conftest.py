import pytest

from concord_registry import Registry


@pytest.fixture(autouse=True)
def one_job(monkeypatch):
    monkeypatch.setenv("CONCORD_JOBS", "1")


@pytest.fixture
def storeless(tmp_path):
    yield Registry(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
