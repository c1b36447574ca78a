"""The catalogue on `mlflow server`, and the records on PostgreSQL."""

import json
from contextlib import closing
from unittest.mock import Mock

import pytest

from concord_contracts.errors import StateError, StoreError
from concord_registry import Registry
from concord_registry.mlflow_mirror.mirror import Catalogue
from tests.servers import free_port, mlflow_server
from tests.support import start, study

pytestmark = pytest.mark.slow


def test_a_store_moves_to_servers_outlasts_an_outage_and_comes_back(
    store, postgres, tmp_path, one, monkeypatch
):
    import mlflow

    with closing(Registry(store)) as embedded:
        # A number that MLflow gave out and lost must stay unused.
        catalogue, files = embedded._store.catalogue, tmp_path / "files"
        files.mkdir()
        catalogue.discard("sim", catalogue.add("sim", catalogue.fetch("sim", 1, files), files))
        assert embedded.rethreshold("sim:1", [0.6], "test").ref == "sim:3"
        expected, verified = embedded.score("sim:1", one), embedded.audit_verify()

    port, home = free_port(), tmp_path / "server"
    Catalogue(home).file.create()
    monkeypatch.setenv("CONCORD_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("CONCORD_MLFLOW_URI", uri := f"http://127.0.0.1:{port}")
    # A server that has just started may be slow to give its first answer.
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    registry = Registry()
    with mlflow_server(home, port):
        registry.store_restore(store)
        assert registry.audit_verify() == verified
        command = start("rethreshold", "sim:1", "--cuts", 0.7, "--reason", "test", "--json")
        assert json.loads(command.communicate(timeout=120)[0])["version"] == 4
        mlflow.set_tracking_uri(uri)
        try:
            assert mlflow.pyfunc.load_model("models:/sim/1").predict(one).equals(expected)
        finally:
            mlflow.set_tracking_uri(None)

    assert registry.score("sim:1", one).equals(expected)
    registry.lock("sim:4", "while MLflow is down")
    assert len(registry.score("sim:4", one)) == 1
    for call in (registry.audit_verify, lambda: registry.train(study(name="late"))):
        with pytest.raises(StoreError, match=f"{uri} failed: Connection refused"):
            call()

    with mlflow_server(home, port):
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(Catalogue, "snapshot", Mock(side_effect=StoreError("Down.", "Wait.")))
            registry.train(study(name="late"))
        assert "late:1" in registry.audit_verify().notes[-1]
        assert registry.train(study(name="late")).ref == "late:1"
        verified, replayed = registry.audit_verify(), registry.audit_replay()
        assert verified.notes == []
        registry.store_backup(tmp_path / "backup")

        # If the database alone is lost, the catalogue must not be ahead of the backup.
        monkeypatch.setenv("CONCORD_DATABASE_URL", postgres.new_database())
        with closing(Registry()) as again:
            with pytest.raises(StateError, match="not the copy's"):
                again.store_restore(store)
            again.store_restore(tmp_path / "backup")
            assert again.audit_verify() == verified
    registry.close()

    monkeypatch.delenv("CONCORD_DATABASE_URL")
    monkeypatch.delenv("CONCORD_MLFLOW_URI")
    with closing(Registry(tmp_path / "backup")) as backup:
        assert (backup.audit_verify(), backup.audit_replay()) == (verified, replayed)
