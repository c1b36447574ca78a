"""Settings that are wrong, and what is said about them."""

import sys
import traceback

import pytest

from concord_contracts.errors import RefusedError
from concord_registry import Registry
from concord_registry.store.postgres import connection_settings
from tests.servers import SECRETS, free_port


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://me:a%2Fb@db.test:6432/x", {"password": "a/b", "port": "6432"}),
        ("postgres://me:a@b:c 5%@db.test/x\n", {"password": "a@b:c 5%"}),
        ("postgresql+pg8000://me@[::1]/x?password=a+b", {"password": "a+b", "host": "::1"}),
        ("postgresql:///x?host=/run/pg&user=me", {"host": "/run/pg"}),
    ],
)
def test_the_urls_of_the_first_release_are_still_read(url, expected):
    assert connection_settings(url) == {"user": "me", "host": "db.test", "dbname": "x"} | expected


def refusal(call):
    """Give the whole traceback of a refusal."""
    with pytest.raises(RefusedError) as refused:
        call()
    return "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@s3cret@{closed}/x", "Connection refused"),
        ("postgresql://me@{closed}/x?password=hunter2", "Connection refused"),
        ("postgresql://me:hunter2/s3cret@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:12/s3cret@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:12?s3cret=@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:hunter2#s3cret@{closed}/x", "Connection refused"),
        ("postgresql://me:[hunter2]@{closed}/x", "Connection refused"),
        ("postgresql://me:hunter2/x", "not a PostgreSQL URL"),
        ("mysql://me:hunter2@{closed}/x", "not a PostgreSQL URL"),
        ("dbname=x password=hunter2", "not a PostgreSQL URL"),
        ("postgresql://me@{closed}/x?password=hunter2&s3cret=1", "option that psql does not know"),
        ("postgresql://me:hunter2@{closed}/x?sslmode=maybe", "invalid sslmode"),
        ("postgresql://me:hunter2@{closed}/x?sslmode=", "invalid sslmode"),
        ("postgresql://me:hunter2@{closed}/x?port=s3cret", "not a PostgreSQL URL"),
        ("postgresql://{closed}/x?password=hunter2@s3cret", "not a PostgreSQL URL"),
        ("postgresql://me:hunter2%zz%ff@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:hunter2@{closed},{closed}", "Connection refused"),
    ],
)
def test_no_refusal_of_a_url_shows_its_password(url, cause, monkeypatch):
    monkeypatch.setenv("CONCORD_DATABASE_URL", url.format(closed=f"127.0.0.1:{free_port()}"))
    text = refusal(lambda: Registry().list())
    assert cause in text and not any(secret in text for secret in SECRETS)


@pytest.mark.parametrize(
    "uri", ["http://me:hunter2@{closed}", "postgresql://me:hunter2@{closed}/x"]
)
def test_mlflows_address_may_hold_no_password(registry, uri, monkeypatch):
    monkeypatch.setenv("CONCORD_MLFLOW_URI", uri.format(closed=f"127.0.0.1:{free_port()}"))
    text = refusal(registry.audit_verify)
    assert "MLFLOW_TRACKING_PASSWORD" in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("variable", "value"),
    [("CONCORD_DATABASE_URL", "postgresql://me@{}/x"), ("CONCORD_MLFLOW_URI", "http://{}")],
)
def test_a_server_never_stands_in_for_a_folders_own_database(concord, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(f"127.0.0.1:{free_port()}"))
    ran = concord("audit", "verify")
    assert (ran.code, f"{variable} is set, and" in ran.err) == (2, True)


def test_a_missing_extra_is_named(monkeypatch):
    from concord_stats.resampling import all_cores

    monkeypatch.setenv("CONCORD_DATABASE_URL", f"postgresql://me@127.0.0.1:{free_port()}/x")
    monkeypatch.setenv("CONCORD_DASK_SCHEDULER", f"tcp://127.0.0.1:{free_port()}")
    for module in ("concord_stats.cluster", "concord_registry.store.postgres"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    for module in ("psycopg", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    assert ".[postgres]" in refusal(Registry().list)
    assert ".[dask]" in refusal(all_cores().__enter__)
