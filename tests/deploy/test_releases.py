"""Stores that releases have made. One that fails here means that users' stores would too."""

import tarfile
from contextlib import closing
from importlib.metadata import version

import pytest
import sqlalchemy as sa

from concord_contracts.simulation import patients
from concord_registry import Registry
from concord_registry.store.migrations import migrate
from concord_registry.store.postgres import Postgres
from tests.deploy.make_release_store import RELEASES, write_key
from tests.support import sql

THIS = f"{version('concord-registry')}.tar.xz"


def move_to_server(file, url):
    """Make in PostgreSQL the tables and rows that the release would have written there."""
    [(revision,)] = sql(file, "SELECT * FROM alembic_version")
    with closing(Postgres(url)) as server, server.creating() as connection:
        migrate(connection, revision)
        tables = sa.MetaData()
        tables.reflect(connection)
        for table in tables.sorted_tables:
            rows = sql(file, f"SELECT {', '.join(table.c.keys())} FROM {table.name}")
            if rows and table.name != "alembic_version":
                connection.execute(table.insert().values(rows))
    file.unlink()


@pytest.mark.parametrize("archive", sorted({THIS, *(path.name for path in RELEASES.glob("*.xz"))}))
def test_a_released_store_opens_verifies_and_replays(
    archive, database, tmp_path, request, monkeypatch
):
    with tarfile.open(RELEASES / archive) as tar:
        tar.extractall(tmp_path, filter="data")
    if database == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        move_to_server(tmp_path / "store" / "records.db", url)
        monkeypatch.setenv("CONCORD_DATABASE_URL", url)
    registry = Registry(tmp_path / "store", write_key(tmp_path, "owner"))
    registry.store_upgrade()
    assert registry.audit_verify(tmp_path / "checkpoint.json").notes == []
    versions = registry._store.state().versions.values()
    locked = [version.ref for version in versions if version.state == "locked"]
    for ref in locked:
        assert registry.audit_replay(version=ref).results >= 6
    assert registry.audit_replay().results > 6 * len(locked)
    assert len(registry.trial_assign("SIM-1", patients(2, prefix="LATER").expression)) == 2
    registry.audit_verify(tmp_path / "checkpoint.json")
    if archive == THIS:
        assert len(registry.trial_assign("SIM-2", patients(2, 5, "NEXT").expression)) == 2
        methods = {registry.show(ref)["method"] for ref in locked}
        assert methods == {method["name"] for method in registry.methods()}
    registry.close()
