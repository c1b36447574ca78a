"""Reads and writes the table that holds trials' seeds and the counts of their draws."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from concord_registry.store.records import batched, randomisation


def read_rows(
    connection: sa.Connection, trial: str, names: Collection[str] | None = None
) -> dict[str, str]:
    """Return those of a trial's rows that have these names, or all of them."""
    query = sa.select(randomisation.c.name, randomisation.c.value)
    query = query.where(randomisation.c.trial == trial)
    if names is not None:
        query = query.where(randomisation.c.name.in_(names))
    return {row.name: row.value for row in connection.execute(query)}


def write_rows(connection: sa.Connection, trial: str, rows: Mapping[str, str]) -> None:
    """Add or replace rows. Only one transaction writes at a time, so no two can collide."""
    for names in batched(rows):
        own = (randomisation.c.trial == trial, randomisation.c.name.in_(names))
        connection.execute(randomisation.delete().where(*own))
        new = [{"trial": trial, "name": name, "value": rows[name]} for name in names]
        connection.execute(randomisation.insert(), new)
