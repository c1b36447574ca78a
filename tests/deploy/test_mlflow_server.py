"""MLflow on `mlflow server`, and the records on PostgreSQL."""

import json
import shutil
import socket
from contextlib import closing

import mlflow
import pytest

from concord_contracts.errors import StateError, StoreError
from concord_registry import Registry
from concord_registry.mlflow_mirror.database import MlflowDatabase
from tests.servers import free_port, mlflow_server
from tests.support import start, study

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The server's folder, with an empty database."""
    # A server that has just started may be slow to give its first answer.
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    MlflowDatabase(tmp_path / "server").prepare()
    return tmp_path / "server"


def test_a_store_moves_to_servers_outlasts_an_outage_and_comes_back(
    store, postgres, home, tmp_path, one, monkeypatch
):
    with closing(Registry(store)) as embedded:
        expected, verified = embedded.score("sim:1", one), embedded.audit_verify()

    port = free_port()
    monkeypatch.setenv("CONCORD_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("CONCORD_MLFLOW_URI", uri := f"http://127.0.0.1:{port}")
    registry = Registry()
    with mlflow_server(home, port):
        registry.store_restore(store)
        assert registry.audit_verify() == verified
        command = start("rethreshold", "sim:1", "--cuts", 0.7, "--reason", "test", "--json")
        assert json.loads(command.communicate(timeout=120)[0])["version"] == 2
        mlflow.MlflowClient(uri, uri).delete_model_version("sim", "1")
        assert registry.store_sync().restored == ["sim:1"]
        mlflow.set_tracking_uri(uri)
        try:
            assert mlflow.pyfunc.load_model("models:/sim/1").predict(one).equals(expected)
        finally:
            mlflow.set_tracking_uri(None)

    assert registry.score("sim:1", one).equals(expected)
    registry.lock("sim:2", "while MLflow is down")
    assert len(registry.score("sim:2", one)) == 1
    assert registry.train(study(name="late")).ref == "late:1"
    registry.store_backup(tmp_path / "backup")
    for call in (registry.audit_verify, registry.store_sync):
        with pytest.raises(StoreError, match=f"{uri} failed: Connection refused"):
            call()

    with mlflow_server(home, port):
        assert "late:1" in registry.audit_verify().notes[-1]
        assert registry.store_sync().restored == ["sim:2", "late:1"]
        assert registry.audit_verify().notes == []
        replayed = registry.audit_replay()

        # If the database alone is lost, MLflow must not be ahead of the backup.
        monkeypatch.setenv("CONCORD_DATABASE_URL", postgres.new_database())
        with closing(Registry()) as again:
            with pytest.raises(StateError, match="which the backup does not have"):
                again.store_restore(store)
            again.store_restore(tmp_path / "backup")
            verified = again.audit_verify()
    registry.close()

    monkeypatch.delenv("CONCORD_DATABASE_URL")
    monkeypatch.delenv("CONCORD_MLFLOW_URI")
    with closing(Registry(tmp_path / "backup")) as backup:
        assert (backup.audit_verify(), backup.audit_replay()) == (verified, replayed)


def test_a_server_is_reached_by_the_name_in_its_allowed_hosts(store, registry, home, monkeypatch):
    def on_loopback(_, *arguments, resolve=socket.getaddrinfo, **options):
        return resolve("127.0.0.1", *arguments, **options)

    (store / "mlflow.db").unlink()
    shutil.rmtree(store / "artifacts")
    port = free_port()
    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    monkeypatch.setenv("no_proxy", "*")
    with mlflow_server(home, port, "--allowed-hosts", f"mlflow.test:{port}"):
        monkeypatch.setenv("CONCORD_MLFLOW_URI", f"http://other.test:{port}")
        with pytest.raises(StoreError, match=r"403.*--allowed-hosts"):
            registry.store_sync()
        monkeypatch.setenv("CONCORD_MLFLOW_URI", f"http://mlflow.test:{port}")
        assert registry.store_sync().restored == ["sim:1", "sim-draft:1"]
        assert registry.audit_verify().notes == []
