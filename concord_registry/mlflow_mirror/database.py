"""MLflow's embedded database.

Left alone, MLflow creates it in a way that survives no race or kill, and migrates it in place. So
`mlflow db upgrade` runs here only on a draft, which replaces the database once it has succeeded.
"""

import concord_registry.mlflow_mirror.settings  # noqa: F401

# isort: split

import sqlite3
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path

import mlflow
import mlflow.db
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from filelock import FileLock

from concord_contracts.errors import StoreError
from concord_registry.store.database import OutdatedError
from concord_registry.store.sqlite import DRAFT, connect, copy_pages, drafting

FILE = "mlflow.db"
ARTIFACTS = "artifacts"


class MlflowDatabase:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self.uri = _uri(self.path)
        self._lock = folder / ".mlflow.lock"

    def exists(self) -> bool:
        return self.path.is_file()

    def prepare(self) -> None:
        """Create the database if there is none. Refuse one from another release of MLflow."""
        if not self.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._lock):
                if not self.exists():
                    with drafting(self.path) as draft:
                        _migrate(draft)
        if self._older_revision():
            raise OutdatedError(
                f"{self.path} was written by an older MLflow than {mlflow.__version__}.",
                "Run `concord store upgrade`, which keeps a copy.",
            )

    def upgrade(self) -> Path | None:
        """Migrate an older database, and give the path at which the old one is kept."""
        if not self.exists():
            return None
        with FileLock(self._lock):
            revision = self._older_revision()
            if not revision:
                return None
            kept = self.path.with_name(f"{FILE}.{revision}")
            self.copy(kept)
            trial = self.path.with_name(f".{FILE}.migrating")
            try:
                self.copy(trial)
                _migrate(trial)
                # Unlike a rename, this is seen by those who have the file open.
                with connect(trial) as migrated:
                    copy_pages(migrated, self.path)
            finally:
                trial.unlink(missing_ok=True)
            return kept

    def copy(self, file: Path) -> None:
        with connect(self.path) as source, drafting(file) as draft:
            copy_pages(source, draft)

    def set_aside(self) -> Path:
        return self.path.rename(self.path.with_name(f"{FILE}.{datetime.now(UTC):%Y%m%dT%H%M%SZ}"))

    def _older_revision(self) -> str | None:
        """Give the database's schema if it is an older one. Refuse a newer one."""
        with connect(self.path) as database:
            rows = database.execute("SELECT version_num FROM alembic_version").fetchall()
        found = " ".join(str(row[0]) for row in rows)
        latest, *older = _revisions()
        if found != latest and found not in older:
            raise StoreError(
                f"{self.path} has schema {found}, from a newer MLflow than {mlflow.__version__}.",
                "Upgrade MLflow, or delete the file and run `concord store sync`.",
            )
        return None if found == latest else found


@cache
def _revisions() -> list[str]:
    """Give the installed MLflow's schemas, the latest first."""
    scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    return [script.revision for script in scripts.walk_revisions()]


def _migrate(file: Path) -> None:
    mlflow.db.commands.main(["upgrade", _uri(file)], standalone_mode=False)


@sa.event.listens_for(sa.Pool, "connect")
def _skip_flushes_of_a_draft(connection: object, _: object) -> None:
    """Creating the database would flush hundreds of times, for seconds. `drafting` does it once."""
    if isinstance(connection, sqlite3.Connection):
        _, _, file = connection.execute("PRAGMA database_list").fetchone()
        if Path(file).parent.name == DRAFT + FILE:
            connection.execute("PRAGMA synchronous = OFF")


def _uri(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file)).render_as_string()
