"""What is particular to PostgreSQL. tests/databases.py runs the store's other tests on it."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from concord_contracts.errors import IntegrityError, StoreError
from concord_registry import Registry
from concord_registry.ledger import kinds
from concord_registry.store import records
from concord_registry.store.entries import read_entries
from concord_registry.store.records import Records
from tests.deploy.test_addresses import refusal
from tests.servers import PASSWORD, SECRETS, free_port, postgres_server
from tests.service.test_server import certificate
from tests.support import on_server

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(url, template, tmp_path):
    """The template, restored to PostgreSQL."""
    with closing(Registry(tmp_path / "remote")) as registry:
        registry.store_restore(template)
        yield registry


def test_a_restored_store_scores_as_the_embedded_one(remote, registry, new_patients, monkeypatch):
    monkeypatch.setattr(records, "BYTES_PER_INSERT", 1000)
    monkeypatch.setattr("concord_registry.store.arrays.OBJECT_BYTES", 20_000)
    awkward = new_patients.expression.rename(index={"NEW-001": "试料 %s 'é' \\x00"})
    results = remote.score("sim", awkward)
    assert remote.audit_replay().results == 120
    assert len(remote.audit_log(subject="试料 %s 'É' \\x00")) == 1
    registry._store.records = Records(registry._store.folder, "")
    assert results.equals(registry.score("sim", awkward))


def test_many_start_one_new_store_and_one_of_them_founds_it(url):
    def start(_):
        with closing(Registry()) as registry:
            registry._store.create()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(start, range(6)))
    assert on_server(url, "SELECT kind FROM entries") == [("found",)]


def test_reading_creates_no_tables(url):
    assert "There is no store at postgresql://concord@" in refusal(Registry().list)
    assert on_server(url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_an_unfit_database_is_refused(url, postgres, monkeypatch):
    on_server(url, "CREATE TABLE alembic_version (version_num text)")
    assert "another program's tables" in refusal(Registry()._store.create)
    latin = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    monkeypatch.setenv("CONCORD_DATABASE_URL", latin)
    assert "UTF-8" in refusal(Registry()._store.create)


def test_a_machine_without_the_stores_mlflow_numbers_versions_from_the_ledger(remote, tmp_path):
    with closing(Registry(tmp_path / "another machine")) as other:
        assert other.rethreshold("sim", [0.7], "test").ref == "sim:2"
        assert other.audit_verify().notes == []
    assert remote.store_sync().restored == ["sim:2"]


def test_commits_are_durable_whatever_the_database_defaults_to(remote, url):
    on_server(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    remote.close()
    with remote._store.records.writing() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_commits_stay_durable_when_the_setting_changes_under_a_connection(remote):
    remote.close()
    with remote._store.records.writing() as connection:
        connection.exec_driver_sql("SET synchronous_commit = off")
    with remote._store.records.writing() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_a_read_only_server_releases_no_result_and_can_still_be_audited(remote, url, one):
    before = remote.audit_verify()
    on_server(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only=on")
    remote.close()
    with pytest.raises(StoreError, match="read-only"):
        remote.score("sim", one)
    assert remote.audit_verify() == before


def test_a_dropped_table_is_an_integrity_failure(remote, url, one):
    on_server(url, "DROP TABLE mentions")
    with pytest.raises(IntegrityError, match="mentions"):
        remote.score("sim", one)


def test_a_writer_that_freezes_loses_its_turn_and_its_entry(remote, one):
    limit = "idle_in_transaction_session_timeout"
    with pytest.raises(StoreError), remote._store.writing() as frozen:
        seq = frozen.append(kinds.Refusal(command="score", cause="Frozen.")).seq
        assert frozen.connection.exec_driver_sql(f"SHOW {limit}").scalar() == "1min"
        frozen.connection.exec_driver_sql(f"SET LOCAL {limit} = '100ms'")
        taken = remote.score("sim", one).attrs["entry"]
    assert taken == seq == remote.audit_verify().entries


def test_a_query_left_half_read_does_not_disturb_the_next_transaction(remote):
    # With one connection in the pool, both transactions use it.
    remote.close()
    with remote._store.reading() as transaction:
        next(abandoned := read_entries(transaction.connection))
    with remote._store.writing() as transaction:
        abandoned.close()
        entry = transaction.append(kinds.Refusal(command="score", cause="A test."))
    assert remote.audit_verify().head == entry.hash
    assert remote.audit_log(kind="refusal")["seq"].tolist() == [entry.seq]


def test_the_password_is_in_no_error_log_or_record(remote, url, postgres, one, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    remote.close()
    remote.score("sim", one)
    remote.lock(remote.rethreshold("sim", [0.7], "test").ref, "test")
    said = [repr(remote.store_backup(one.with_name("backup")))]
    name = url.rpartition("/")[2]
    for wrong, cause in {
        postgres.url(name, PASSWORD + "x"): "password authentication failed",
        postgres.url(name, ""): "password",
        postgres.url("absent"): "does not exist",
        f"{url}?sslmode=require": "does not support SSL",
    }.items():
        monkeypatch.setenv("CONCORD_DATABASE_URL", wrong)
        said.append(refusal(Registry().list))
        assert cause in said[-1].splitlines()[-1]
    files = [postgres.folder / "log", *filter(os.path.isfile, one.parent.rglob("*"))]
    everything = "".join([*said, caplog.text]).encode() + b"".join(f.read_bytes() for f in files)
    assert b"INSERT INTO entries" in everything
    assert not any(secret.encode() in everything for secret in SECRETS)


def test_tls_is_used_and_checked_as_sslmode_says(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with postgres_server() as server:
        own, other = certificate(server.folder / "own.pem"), certificate(tmp_path / "other.pem")
        own.chmod(0o600)
        server.give(own)
        server.stop()
        server.start("ssl=on", f"ssl_cert_file={own}", f"ssl_key_file={own}")

        def encrypted(options):
            query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            opened = Records(tmp_path, f"{server.url()}?{options}")
            with closing(opened), opened.database.transaction(writing=False) as connection:
                return connection.exec_driver_sql(query).scalar()

        for options in (
            "",
            "sslmode=require",
            "channel_binding=require",
            f"sslmode=verify-ca&sslrootcert={own}",
            f"sslmode=verify-full&sslrootcert={own}&host=localhost",
        ):
            assert encrypted(options)
        assert not encrypted("sslmode=disable") and not encrypted(f"host={server.folder}")
        for options in (
            "sslmode=verify-full&host=localhost",
            f"sslmode=verify-full&sslrootcert={own}",
            f"sslmode=verify-ca&sslrootcert={other}",
            f"sslmode=require&sslrootcert={other}",
        ):
            with pytest.raises(StoreError, match="certificate"):
                encrypted(options)

        # The system's authorities vouch only for the name in a certificate.
        monkeypatch.setenv("SSL_CERT_FILE", str(own))
        for options in ("sslmode=verify-full", "sslmode=verify-ca", "sslrootcert=system"):
            assert encrypted(f"{options}&host=localhost")
            with pytest.raises(StoreError, match="does not match host name"):
                encrypted(options)

        (tmp_path / ".postgresql").mkdir()
        other.rename(tmp_path / ".postgresql" / "root.crt")
        for options in ("sslmode=require", "sslmode=verify-full&host=localhost"):
            with pytest.raises(StoreError, match="certificate verify failed"):
                encrypted(options)


def test_a_url_may_have_several_hosts_and_libpqs_options(url, postgres, monkeypatch):
    both = url.replace("@127.0.0.1:", f"@127.0.0.1:{free_port()},127.0.0.1:")
    monkeypatch.setenv("CONCORD_DATABASE_URL", f"{both}?connect_timeout=9&channel_binding=disable")
    assert "There is no store at" in refusal(Registry().list)
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    monkeypatch.setenv("CONCORD_DATABASE_URL", url)
    assert "channel binding" in refusal(Registry().list)


@pytest.mark.parametrize("writing", [False, True])
def test_settings_last_one_transaction_so_that_a_pooler_can_share_backends(url, tmp_path, writing):
    with closing(Records(tmp_path, url)) as opened:
        with opened.database.transaction(writing) as connection:
            assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "2min"
            backend = connection.connection.driver_connection
        changed = "SELECT name FROM pg_settings WHERE source = 'session'"
        assert backend.execute(changed).fetchall() == []
        assert backend.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
