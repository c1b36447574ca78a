"""What every part of `Registry` shares."""

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any

from concord_registry.ledger.versions import Version
from concord_registry.plugins import Plugins
from concord_registry.readers.sources import readers_of
from concord_registry.scoring.batches import Scorers
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import PathLike, Store


def _with_own_readers(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def wrapped(self: "Base", /, *arguments: Any, **options: Any) -> Any:
        with readers_of(self._plugins):
            return call(self, *arguments, **options)

    return wrapped


class Base:
    def __init_subclass__(cls) -> None:
        # Files are read deep in many workflows, which need not each hand the plugins down.
        for name, call in vars(cls).items():
            if isfunction(call) and not name.startswith("_"):
                setattr(cls, name, _with_own_readers(call))

    def __init__(
        self,
        store: PathLike | None = None,
        key: PathLike | None = None,
        *,
        plugins: Plugins | None = None,
    ) -> None:
        self._store = Store(store, key)
        self._plugins = plugins or Plugins()
        self._scorers = Scorers(self._plugins)

    def close(self) -> None:
        """Let go of the database's files, as before moving the store."""
        self._store.records.close()

    def _load(self, ref: str) -> tuple[Version, Scorer]:
        return self._scorers.resolve(self._store, ref)

    def _require(self, action: str, *roles: str) -> None:
        """Refuse before long work. A store that has no owner yet will be the caller's."""
        if self._store.records.exists():
            with self._store.reading() as transaction:
                if transaction.state.people:
                    transaction.require(action, *roles)
