"""What every part of `Registry` shares."""

from concord_registry.context import Context, Scorers
from concord_registry.plugins import Plugins
from concord_registry.store.store import PathLike, Store


class Base:
    def __init__(
        self,
        store: PathLike | None = None,
        key: PathLike | None = None,
        *,
        plugins: Plugins | None = None,
    ) -> None:
        plugins = plugins or Plugins()
        self._context = Context(Store(store, key), plugins, Scorers(plugins))

    @property
    def _store(self) -> Store:
        return self._context.store

    def close(self) -> None:
        """Let go of the database's files, as before moving the store."""
        self._store.records.close()
