"""The records on a PostgreSQL server, which any number of machines may share."""

import logging
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from concord_contracts.errors import IntegrityError, StoreError
from concord_registry.store.databases import RESTORE, WAIT_SECONDS
from concord_registry.store.databases.address import VARIABLE, Address

CONNECT_SECONDS, SILENT_SECONDS, STALLED_SECONDS = 5, 20, 60
# Advisory locks: "Conc" in ASCII, and which one.
WRITER, EXCLUSIVE = (f"SELECT pg_advisory_xact_lock({0x436F6E63}, {n})" for n in (1, 2))
BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# A snapshot from before the lock would miss the last writer's entries. Durability is fixed for
# each transaction, as the server's setting can change under an open connection.
BEGIN_LOCKING = """BEGIN ISOLATION LEVEL READ COMMITTED; SELECT set_config(
'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
# A replica that freezes while it writes must not hold up the others for good.
BEGIN_WRITING = (
    f"{BEGIN_LOCKING}; SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'; "
    + WRITER
)
SESSION = f"""
SET client_encoding = 'UTF8'; SET bytea_output = 'hex'; SET lock_timeout = '{WAIT_SECONDS}s';
SET tcp_keepalives_idle = {CONNECT_SECONDS}; SET tcp_keepalives_interval = {CONNECT_SECONDS};
SET tcp_user_timeout = '{SILENT_SECONDS}s'; SET jit = off
"""
# SQLSTATEs of a broken constraint, of corruption, and of a missing table or column.
DAMAGE = ("23", "XX001", "XX002", "42P01", "42703")


class Postgres:
    def __init__(self, url: str) -> None:
        self._address = Address.parse(url)
        self.place = str(self._address)
        self._found = False
        try:
            # The engine never learns the password, so nothing that it logs or raises can hold it.
            self._engine = sa.create_engine(
                "postgresql+pg8000://",
                creator=self._connect,
                pool_pre_ping=True,
                pool_size=10,
                pool_logging_name="concord",
                hide_parameters=True,
            )
        except ImportError:
            raise StoreError(
                f"{VARIABLE} is set, and the PostgreSQL driver is not installed.",
                "In Concord's source folder, run `pip install '.[postgres]'`.",
            ) from None
        # The pool would print a traceback for each dead connection that it fails to close.
        logging.getLogger("sqlalchemy.pool.impl.QueuePool.concord").disabled = True
        # Otherwise each row of an insert takes three round trips.
        self._engine.dialect.use_insertmanyvalues_wo_returning = True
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
                # One that was closed later would do so inside another thread's transaction.
                for cursor in cursors:
                    cursor.close()

    def _connect(self) -> Any:
        import pg8000  # type: ignore[import-untyped]

        address = self._address
        tls = address.tls()
        try:
            connection = pg8000.Connection(
                address.user,
                host=address.host,
                database=address.database,
                password=address.password,
                ssl_context=tls,
                application_name="concord",
                sock=_open_socket(address),
            )
        # Sockets, TLS, SCRAM and a server that speaks another protocol each fail in their own way.
        except Exception as error:
            raise self._unusable(_reason(error)) from None
        # pg8000 has one timeout for connecting and for queries, which may wait for a lock.
        connection._usock.settimeout(WAIT_SECONDS + CONNECT_SECONDS)
        connection.autocommit = True
        connection.cursor().execute(SESSION)
        return connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise self._unusable("every connection is busy") from None
        except sa.exc.DBAPIError as error:
            # The server's details may quote a row, so only its headline is passed on.
            reason = _reason(error.orig)
            if _fields(error.orig).get("C", "").startswith(DAMAGE):
                damage = f"The store at {self.place} is damaged: {reason}."
                raise IntegrityError(damage, RESTORE) from None
            raise self._unusable(reason) from None

    def _unusable(self, reason: str) -> StoreError:
        return StoreError(
            f"Cannot use the store at {self.place}: {reason}.",
            f"Check {VARIABLE}, and that the server is up, writable and has room, then try again.",
        )


def _open_socket(address: Address) -> socket.socket:
    if address.host.startswith("/"):
        opened = socket.socket(socket.AF_UNIX)
        opened.settimeout(CONNECT_SECONDS)
        opened.connect(str(Path(address.host, f".s.PGSQL.{address.port}")))
        return opened
    opened = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # A server that vanishes without a word is noticed in seconds, where the system allows.
    for name, value in {
        "TCP_NODELAY": 1,
        "TCP_KEEPIDLE": CONNECT_SECONDS,
        "TCP_KEEPINTVL": CONNECT_SECONDS,
        "TCP_USER_TIMEOUT": 1000 * SILENT_SECONDS,
    }.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened


def _note_cursor(connection: sa.Connection, *event: Any) -> None:
    *_, options, result = event
    if options.get("yield_per"):
        connection.info["cursors"].append(result)


def _has_table(connection: sa.Connection, name: str) -> bool:
    return sa.inspect(connection).has_table(name)


def _fields(error: BaseException | None) -> dict[str, str]:
    """Give the fields of an error that the server sent."""
    first = error.args[0] if error and error.args else None
    return first if isinstance(first, dict) else {}


def _reason(error: BaseException | None) -> str:
    return str(_fields(error).get("M") or getattr(error, "strerror", None) or error).rstrip(".")
