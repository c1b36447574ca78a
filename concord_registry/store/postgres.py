"""The records on a PostgreSQL server, which any number of machines may share.

An advisory lock lets one transaction write at a time. No error or log line may hold the password.
"""

import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from concord_contracts.errors import InputError, IntegrityError, StoreError
from concord_registry.ledger.entry import RESTORE
from concord_registry.store.database import WAIT_SECONDS

VARIABLE = "CONCORD_DATABASE_URL"
# An @ past the host means that a / or ? in the password ended the host early. libpq would then
# take a piece of the password for the host or the database, and quote it in its errors.
URL = re.compile(r"postgres(?:ql|ql\+pg8000)?://(?:(?P<login>[^/?]*)@)?(?P<rest>[^@]*)")
CONNECT_SECONDS = 5
SILENT_SECONDS = 20
STALLED_SECONDS = 60
# A URL may override these. With them, a server that vanishes is noticed in seconds.
DEFAULTS = {
    "fallback_application_name": "concord",
    "keepalives_idle": CONNECT_SECONDS,
    "keepalives_interval": CONNECT_SECONDS,
    "tcp_user_timeout": 1000 * SILENT_SECONDS,
}
# Each transaction makes its own settings: a pooler such as PgBouncer may run it on any backend.
SETTINGS = f"""SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; SET LOCAL jit = off;
SET LOCAL tcp_keepalives_idle = {CONNECT_SECONDS};
SET LOCAL tcp_keepalives_interval = {CONNECT_SECONDS};
SET LOCAL tcp_user_timeout = '{SILENT_SECONDS}s'"""
# Advisory locks: "Conc" in ASCII, and which one.
WRITER, EXCLUSIVE = (f"SELECT pg_advisory_xact_lock({0x436F6E63}, {n})" for n in (1, 2))
BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {SETTINGS}"
# A snapshot from before the lock would miss the last writer's entries. Durability is fixed for
# each transaction, as the server's setting can change under an open connection.
BEGIN_LOCKING = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {SETTINGS}; SELECT set_config(
'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
# A replica that freezes while it writes must not hold up the others for good.
BEGIN_WRITING = (
    f"{BEGIN_LOCKING}; SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'; "
    + WRITER
)
ERASABLE = ("entries", "objects", "mentions")
PURGE = f"VACUUM (FULL, ANALYZE) {', '.join(ERASABLE)}"
TABLE_FILES = "SELECT " + ", ".join(f"pg_relation_filenode('{name}')" for name in ERASABLE)
# SQLSTATEs of a broken constraint, of corruption, and of a missing table or column.
DAMAGE = ("23", "XX001", "XX002", "42P01", "42703")


class Postgres:
    """The `Database` at a PostgreSQL URL."""

    def __init__(self, url: str) -> None:
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", CONNECT_SECONDS)}
        self._settings: dict[str, Any] = DEFAULTS | timeout | connection_settings(url)
        self._settings["client_encoding"] = "UTF8"
        self.place = describe(self._settings)
        self._found = False
        # The engine never learns the password, so nothing that it logs or raises can hold it.
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_pre_ping=True,
            pool_size=10,
            pool_logging_name="concord",
            hide_parameters=True,
            use_native_hstore=False,
        )
        # The pool would print a traceback for each dead connection that it fails to close.
        logging.getLogger("sqlalchemy.pool.impl.QueuePool.concord").disabled = True
        sa.event.listen(self._engine, "after_execute", _note_cursor)

    def exists(self) -> bool:
        if not self._found:
            with self._begin(BEGIN_READING) as connection:
                self._found = _has_table(connection, "entries")
        return self._found

    @contextmanager
    def creating(self) -> Iterator[sa.Connection | None]:
        with self._begin(f"{BEGIN_LOCKING}; {WRITER}") as connection:
            if _has_table(connection, "entries"):
                yield None
                return
            remedy = "Give Concord an empty database of its own, made with `createdb -E UTF8`."
            if _has_table(connection, "alembic_version"):
                raise StoreError(f"{self.place} holds another program's tables.", remedy)
            if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise StoreError(f"{self.place} is not encoded in UTF-8.", remedy)
            yield connection

    def transaction(self, writing: bool) -> AbstractContextManager[sa.Connection]:
        return self._begin(BEGIN_WRITING if writing else BEGIN_READING)

    def exclusive(self) -> AbstractContextManager[object]:
        return self._begin(f"{BEGIN_LOCKING}; {EXCLUSIVE}")

    def purge(self) -> None:
        with self._errors(), self._engine.connect() as connection:
            before = connection.exec_driver_sql(TABLE_FILES).one()
            connection.exec_driver_sql(f"SET lock_timeout = '{WAIT_SECONDS}s'")
            connection.exec_driver_sql(PURGE)
            after = connection.exec_driver_sql(TABLE_FILES).one()
        # The server skips, with only a warning, a table that the role may not maintain.
        if set(before) & set(after):
            raise StoreError(
                f"The files of {self.place} may still hold erased data, as this role cannot "
                "rewrite its tables.",
                f"Have their owner run `{PURGE}`.",
            )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, statement: str) -> Iterator[sa.Connection]:
        with self._errors(), self._engine.begin() as connection:
            cursors = connection.info["cursors"] = []
            connection.exec_driver_sql(statement)
            try:
                yield connection
            finally:
                # Left to the garbage collector, a cursor might close inside another transaction.
                for cursor in cursors:
                    cursor.close()

    def _connect(self) -> psycopg.Connection[Any]:
        # `_begin` opens each transaction. A prepared statement would not survive a pooler.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise self._unusable("every connection is busy") from None
        except sa.exc.DBAPIError as error:
            # The server's details may quote a row, so only its headline is passed on.
            reason = _reason(error.orig)
            if (getattr(error.orig, "sqlstate", None) or "").startswith(DAMAGE):
                damage = f"The store at {self.place} is damaged: {reason}."
                raise IntegrityError(damage, RESTORE) from None
            raise self._unusable(reason) from None

    def _unusable(self, reason: str) -> StoreError:
        return StoreError(
            f"Cannot use the store at {self.place}: {reason}.",
            f"Check {VARIABLE}, and that the server is up, writable and has room, then try again.",
        )


def _note_cursor(connection: sa.Connection, *event: Any) -> None:
    """Remember a server-side cursor, so that `_begin` can close it with its transaction."""
    *_, options, result = event
    if options.get("yield_per"):
        connection.info["cursors"].append(result)


def _has_table(connection: sa.Connection, name: str) -> bool:
    return sa.inspect(connection).has_table(name)


def _reason(error: BaseException | None) -> str:
    """Give the server's headline, or else what libpq said, on one line."""
    headline = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((headline or str(error)).split()).rstrip(".")


def connection_settings(url: str) -> dict[str, Any]:
    """Give libpq's settings for a URL. Its PG* variables and files supply the rest, as for psql.

    Raises:
        InputError: the URL is malformed, or has an option that libpq does not know.
    """
    settings = _parse(url.strip())
    # In `user:password` with no host, the password stands where a port would.
    if settings is None or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise InputError(
            f"{VARIABLE} is not a PostgreSQL URL, or has an option that psql does not know.",
            "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of @ / ? % & in "
            "the password percent-encoded, or give the password in PGPASSWORD.",
        )
    return settings | _public_authorities(settings)


def describe(settings: dict[str, Any]) -> str:
    """Name the database for a message, with no password."""
    user, host, port, name = (settings.get(key, "") for key in ("user", "host", "port", "dbname"))
    host = f"[{host}]" if ":" in host else host
    return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}"


def _parse(url: str) -> dict[str, Any] | None:
    if not (parts := URL.fullmatch(url)):
        return None
    # libpq ends the password at its first @, and refuses a space or a stray %.
    login = re.sub(r"[@ ]|%(?![0-9a-fA-F]{2})", lambda found: quote(found[0]), parts["login"] or "")
    # Returning keeps libpq's own error, which quotes the URL, out of any traceback.
    try:
        return conninfo_to_dict(f"postgresql://{login}@{parts['rest']}")
    except (psycopg.Error, UnicodeError):
        return None


def _public_authorities(settings: dict[str, Any]) -> dict[str, str]:
    """Trust the system's authorities where a certificate must be checked and none is named.

    psycopg's own build of libpq cannot find them, even with `sslrootcert=system`. Anyone can have
    a certificate from a public authority, so its name must then match the host.
    """
    mode, root, service = (
        settings.get(name, os.environ.get(f"PG{name.upper()}", ""))
        for name in ("sslmode", "sslrootcert", "service")
    )
    named = root or service or Path("~/.postgresql/root.crt").expanduser().exists()
    if root == "system" or (mode in ("verify-ca", "verify-full") and not named):
        system = ssl.get_default_verify_paths().cafile or "system"
        return {"sslmode": "verify-full", "sslrootcert": system}
    return {}
