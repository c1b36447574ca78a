"""Backing up, restoring and upgrading a store."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

from concord_registry.audit.verification import verify
from concord_registry.registry.base import Base
from concord_registry.store import backup as upkeep
from concord_registry.store.backup import Copy, Upgrade
from concord_registry.store.databases import OutdatedError
from concord_registry.store.store import PathLike


class Storing(Base):
    def store_backup(self, folder: PathLike | None = None) -> Copy:
        """Copy the store as it is at one moment into a new folder, while others go on using it.

        The copy is an embedded store, whatever servers this one is on. `folder` defaults to
        ./concord-backup-TIME.
        """
        folder = folder or f"concord-backup-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        return upkeep.back_up(self._store, Path(folder))

    def store_restore(self, backup: PathLike) -> Copy:
        """Verify the embedded store in a folder, and copy it here, where there must be none yet."""
        from concord_registry.store.copy import embedded_store

        source = embedded_store(Path(backup))
        with closing(source.records), ExitStack() as stack:
            try:
                verify(source)
            except OutdatedError:
                verify(source := stack.enter_context(upkeep.upgraded_copy(source.folder)))
            return upkeep.copy(source, self._store)

    def store_upgrade(self) -> Upgrade:
        """Bring the records and the embedded MLflow database up to the installed releases."""
        return upkeep.upgrade(self._store)
