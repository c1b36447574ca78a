"""Settings that are wrong, and what is said about them."""

import ssl
import sys
import traceback

import pytest

from concord_contracts.errors import RefusedError
from concord_registry import Registry
from concord_registry.store.databases.address import Address
from tests.servers import SECRETS, free_port


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://me:a%2Fb@db.test:6432/x", Address("x", "me", "a/b", "db.test", 6432)),
        ("postgres://me:a@b:c@db.test/x\n", Address("x", "me", "a@b:c", "db.test")),
        ("postgresql://me@[::1]/x?password=a+b", Address("x", "me", "a+b", "::1")),
        ("postgresql:///x?host=/run/pg&user=me", Address("x", "me", "outside", "/run/pg")),
    ],
)
def test_urls_are_read_as_libpq_reads_them(url, expected, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "outside")
    assert Address.parse(url) == expected
    assert expected.password not in f"{expected} {expected!r}"


@pytest.mark.parametrize(
    ("mode", "verify", "name"),
    [
        ("require", ssl.CERT_NONE, False),
        ("verify-ca", ssl.CERT_REQUIRED, True),
        ("verify-full", ssl.CERT_REQUIRED, True),
    ],
)
def test_a_certificate_from_a_public_authority_must_name_the_host(mode, verify, name):
    context = Address.parse(f"postgresql://me@db.test/x?sslmode={mode}").tls()
    assert (context.verify_mode, context.check_hostname) == (verify, name)


def test_libpqs_variables_fill_in_what_the_url_leaves_out(monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    monkeypatch.setenv("PGPORT", "6432")
    address = Address.parse("postgresql://me@db.test:7000/x")
    assert (address.port, address.tls().verify_mode) == (7000, ssl.CERT_REQUIRED)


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
        ("postgresql://me:hunter2#s3cret@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:[hunter2]@{closed}/x", "not a PostgreSQL URL"),
        ("postgresql://me:hunter2/x", "not a PostgreSQL URL"),
        ("mysql://me:hunter2@{closed}/x", "not a PostgreSQL URL"),
        ("dbname=x password=hunter2", "not a PostgreSQL URL"),
        ("postgresql://me@{closed}/x?password=hunter2&s3cret=1", "unknown option"),
        ("postgresql://me:hunter2@{closed}/x?sslmode=s3cret", "unknown sslmode"),
        ("postgresql://me:hunter2@{closed}/x?sslmode=", "unknown sslmode"),
        ("postgresql://me:hunter2@{closed}/x?port=s3cret", "no valid port"),
        ("postgresql://me:hunter2@{closed}/x?sslrootcert=none", "Cannot read a certificate"),
        ("postgresql://me:hunter2@{closed}", "both a user and a database"),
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
    monkeypatch.delitem(sys.modules, "concord_stats.cluster", raising=False)
    for module in ("pg8000", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    assert ".[postgres]" in refusal(Registry().list)
    assert ".[dask]" in refusal(all_cores().__enter__)
