"""Copies the records of a store that is in use, between SQLite and PostgreSQL in any direction."""

import sqlite3
from functools import partial

import sqlalchemy as sa

from concord_contracts.errors import StateError
from concord_registry.store import records
from concord_registry.store.records import Records
from concord_registry.store.sqlite import Sqlite

ROWS_AT_ONCE = 5000
# An object may be tens of megabytes, and most are small.
BYTES_AT_ONCE = 1 << 26


def copy_records(view: sa.Connection, target: Records) -> None:
    """Create `target` with all that one read transaction sees. It appears whole or not at all.

    Raises:
        StateError: `target` exists.
    """
    driver = view.connection.driver_connection
    if isinstance(driver, sqlite3.Connection) and isinstance(target.database, Sqlite):
        created = target.database.adopt(driver)
    else:
        created = target.create(partial(copy_rows, view))
    if not created:
        raise exists_already(target)


def exists_already(target: Records) -> StateError:
    return StateError(
        f"There is a store at {target.place} already, and none is ever overwritten.",
        "Give a new folder or an empty database.",
    )


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    """Copy every table into a database that has the same schema and no rows."""
    for table in records.metadata.sorted_tables:
        if table is records.schema:
            continue
        blobs = [sa.func.length(c) for c in table.c if isinstance(c.type, sa.LargeBinary)]
        largest = max([source.scalar(sa.select(sa.func.max(size))) or 1 for size in blobs] or [1])
        step = min(max(BYTES_AT_ONCE // largest, 1), ROWS_AT_ONCE)
        query = sa.select(table).order_by(table.c.get("seq")).execution_options(yield_per=step)
        names = table.c.keys()
        for rows in source.execute(query).partitions():
            records.insert_rows(target, table, [dict(zip(names, row, strict=True)) for row in rows])
    # Without statistics the first queries would scan whole tables.
    if target.dialect.name == "postgresql":
        target.exec_driver_sql(f"ANALYZE {', '.join(records.metadata.tables)}")
