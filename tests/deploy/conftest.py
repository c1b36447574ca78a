import pytest


@pytest.fixture
def one(new_patients, tmp_path):
    """A file with one patient."""
    new_patients.expression.iloc[:1].to_csv(tmp_path / "one.csv")
    return tmp_path / "one.csv"


@pytest.fixture
def url(postgres, monkeypatch):
    """An empty database, which CONCORD_DATABASE_URL names."""
    monkeypatch.setenv("CONCORD_DATABASE_URL", named := postgres.new_database())
    return named
