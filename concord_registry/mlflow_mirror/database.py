"""MLflow's embedded database. Left alone, MLflow creates it unsafely and migrates it in place."""

import concord_registry.mlflow_mirror.settings  # noqa: F401

# isort: split

from functools import cache
from pathlib import Path

import mlflow
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow.store.db.utils import _get_alembic_config, _initialize_tables, _verify_schema

from concord_contracts.errors import StoreError
from concord_registry.store.database import OutdatedError
from concord_registry.store.sqlite import connect, copy_pages, drafting

FILE, ARTIFACTS = "mlflow.db", "artifacts"


class CatalogueFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self.uri = _uri(self.path)
        self._lock = folder / ".mlflow.lock"

    def exists(self) -> bool:
        return self.path.is_file()

    def create(self) -> None:
        """MLflow's own creation survives no race or kill."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock):
            if not self.exists():
                with drafting(self.path) as draft:
                    _migrate(draft)

    def require_current(self) -> None:
        # Opening a path that is not there would make a new, empty database.
        if not self.exists():
            raise StoreError(f"{self.path} is missing.", "Restore it from a backup.")
        if self._older_revision():
            raise OutdatedError(
                f"{self.path} was written by an older MLflow than {mlflow.__version__}.",
                "Run `concord store upgrade`, which keeps a copy.",
            )

    def upgrade(self) -> Path | None:
        """Migrate a copy, and take it only if that succeeds. Give where the old one is kept."""
        if not self.exists():
            return None
        with FileLock(self._lock):
            if not (revision := self._older_revision()):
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

    def _older_revision(self) -> str | None:
        with connect(self.path) as database:
            rows = database.execute("SELECT version_num FROM alembic_version").fetchall()
        found, (latest, *older) = " ".join(str(row[0]) for row in rows), _revisions()
        if found != latest and found not in older:
            raise StoreError(
                f"{self.path} has schema {found}, from a newer MLflow than {mlflow.__version__}.",
                "Upgrade MLflow.",
            )
        return None if found == latest else found


@cache
def _revisions() -> list[str]:
    """Give the installed MLflow's schemas, the latest first."""
    scripts = ScriptDirectory.from_config(_get_alembic_config(""))
    return [script.revision for script in scripts.walk_revisions()]


def _migrate(file: Path) -> None:
    engine = sa.create_engine(_uri(file))
    # One flush at the end does for the hundreds that the migrations would make.
    sa.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
    try:
        _initialize_tables(engine)
        _verify_schema(engine)
    finally:
        engine.dispose()


def _uri(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file)).render_as_string()
