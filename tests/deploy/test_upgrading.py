import shutil
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from concord_contracts.errors import StoreError
from concord_registry import Registry
from concord_registry.store import migrations, records
from tests.support import sql

NEXT = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000_7.1.0", "{latest}"
def upgrade():
    op.add_column("assignments", sa.Column("site", sa.Text))
    {more}
"""


def test_the_migrations_build_the_tables_that_the_code_uses(registry):
    assert ScriptDirectory(str(migrations.FOLDER)).get_heads() == [records.SCHEMA]
    with registry._store.records.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), records.metadata) == []


@pytest.mark.parametrize(
    "command", ["list", "audit verify", "store upgrade", "lock sim --reason x"]
)
def test_a_store_from_a_newer_release_is_refused_by_name(concord, store, command):
    sql(store / "records.db", "UPDATE alembic_version SET version_num = '9000_7.1.0'")
    ran = concord(*command.split())
    assert ran.code == 2 and "Upgrade Concord to 7.1.0 or later" in ran.err, ran.err


def test_a_process_that_outlives_an_upgrade_records_nothing_more(registry, store, one):
    registry.score("sim", one)
    sql(store / "records.db", "UPDATE alembic_version SET version_num = '9000_7.1.0'")
    with pytest.raises(StoreError, match=r"7\.1\.0"):
        registry.score("sim", one)


@pytest.fixture
def next_release(store, tmp_path, monkeypatch):
    """Install a release that has one more migration."""
    folder, latest = shutil.copytree(migrations.FOLDER, tmp_path / "migrations"), records.SCHEMA

    def install(more=""):
        (folder / "versions" / "next.py").write_text(NEXT.format(latest=latest, more=more))
        monkeypatch.setattr(migrations, "FOLDER", folder)
        monkeypatch.setattr(records, "SCHEMA", "9000_7.1.0")

    return install


def test_an_older_store_is_refused_until_it_is_upgraded(concord, store, one, next_release):
    before = concord("score", "sim", one)
    next_release()
    refused = concord("score", "sim", one)
    assert refused.code == 2 and "Run `concord store upgrade`" in refused.err, refused.err
    assert "is now up to date" in concord("store", "upgrade").err
    assert sql(store / "records.db", "SELECT site FROM assignments") == []
    assert concord("score", "sim", one).out == before.out
    assert concord("audit", "verify").code == 0
    assert "is up to date" in concord("store", "upgrade").err


def test_a_migration_that_fails_changes_nothing(concord, store, next_release):
    latest = records.SCHEMA
    next_release("op.execute('SELECT no_such_function()')")
    assert concord("store", "upgrade").code == 2
    assert sql(store / "records.db", "SELECT * FROM alembic_version") == [(latest,)]
    # It would fail now if the column had stayed.
    next_release()
    assert concord("store", "upgrade").code == 0


@pytest.fixture
def older_mlflow(store):
    """Take MLflow's database back by two of MLflow's own migrations, and give its bytes."""
    from mlflow.store.db.utils import _get_alembic_config

    engine = sa.create_engine(uri := f"sqlite:///{store}/mlflow.db", poolclass=sa.NullPool)
    with engine.begin() as connection:
        config = _get_alembic_config(uri)
        config.attributes["connection"] = connection
        command.downgrade(config, "-2")
    return (store / "mlflow.db").read_bytes()


@pytest.mark.sqlite
def test_a_newer_mlflow_never_migrates_the_only_copy(concord, store, one, older_mlflow):
    old = sql(store / "mlflow.db", "SELECT * FROM alembic_version")
    ran = concord("audit", "verify")
    assert ran.code == 2 and "Run `concord store upgrade`" in ran.err, ran.err
    ran = concord("rethreshold", "sim", "--cuts", 0.7, "--reason", "test")
    assert ran.code == 0 and "older MLflow" in ran.err, ran.err
    assert concord("score", "sim", one).code == 0
    assert (store / "mlflow.db").read_bytes() == older_mlflow
    assert concord("store", "upgrade").code == 0
    [kept] = store.glob("mlflow.db.*")
    assert sql(kept, "SELECT * FROM alembic_version") == old
    assert sql(kept, "SELECT count(*) FROM model_versions") == [(2,)]
    assert concord("audit", "verify").code == 0


@pytest.mark.sqlite
def test_an_older_backup_restores_and_stays_as_it_was(
    concord, older_mlflow, next_release, tmp_path
):
    backup = tmp_path / "backup"
    assert concord("store", "backup", backup).code == 0
    before = {file: file.read_bytes() for file in backup.glob("*.db")}
    next_release()
    assert concord("--store", tmp_path / "new", "store", "restore", backup).code == 0
    assert concord("--store", tmp_path / "new", "audit", "verify").code == 0
    assert len(before) == 2 and before == {file: file.read_bytes() for file in before}


@pytest.mark.sqlite
def test_an_mlflow_migration_that_fails_leaves_its_database_alone(store, older_mlflow, monkeypatch):
    def halfway(file):
        sql(file, "DROP TABLE model_versions")
        raise OSError("No space left on device")

    monkeypatch.setattr("concord_registry.mlflow_mirror.database._migrate", halfway)
    with closing(Registry(store)) as registry, pytest.raises(StoreError, match="No space"):
        registry.store_upgrade()
    assert (store / "mlflow.db").read_bytes() == older_mlflow


@pytest.mark.sqlite
def test_the_database_of_a_newer_mlflow_is_refused(concord, store):
    sql(store / "mlflow.db", "UPDATE alembic_version SET version_num = 'f00'")
    for arguments in ("audit verify", "store upgrade"):
        ran = concord(*arguments.split())
        assert ran.code == 2 and "Upgrade MLflow" in ran.err, ran.err
