"""Finds installed plugins. Built-in ones come through the same entry-point group as any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pluggy

from concord_contracts import hooks
from concord_contracts.errors import NotFoundError, PluginError, suggest

if TYPE_CHECKING:
    from concord_contracts.commands import Command
    from concord_contracts.method import Method
    from concord_contracts.readers import Reader
    from concord_contracts.transform import Transform

T = TypeVar("T")


@dataclass(frozen=True)
class Offer(Generic[T]):
    """Something that a plugin supplies, and the distribution that it came from."""

    item: T
    distribution: str
    version: str


class Plugins:
    """The plugins of this environment. A broken one is noted in `problems` and stops no other."""

    def __init__(self, points: Iterable[EntryPoint] | None = None) -> None:
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager(hooks.GROUP)
        self._manager.add_hookspecs(hooks)
        self._owners: dict[str, tuple[str, str]] = {}
        # pluggy's own loader skips a repeated name silently, and stops at the first broken plugin.
        for point in entry_points(group=hooks.GROUP) if points is None else points:
            self._load(point)

    def _load(self, point: EntryPoint) -> None:
        owner = (point.dist.name, point.dist.version) if point.dist else (point.module, "0")
        name = f"{owner[0]}:{point.name}"
        self._owners[name] = owner
        try:
            plugin = point.load()
            if (contract := getattr(plugin, "CONCORD_CONTRACT", 1)) != hooks.CONTRACT:
                self.problems.append(
                    f"The plugin {name} was written for contract {contract}, and this Concord has "
                    f"contract {hooks.CONTRACT}. Install a release of {owner[0]} made for it."
                )
                return
            self._manager.register(plugin, name)
        except (Exception, SystemExit) as error:
            self.problems.append(f"The plugin {name} did not load: {error!r}")
            return
        known = [hook for hook in vars(hooks) if hook.startswith("concord_")]
        self.problems += [
            f"The plugin {name} has an unknown hook '{hook.name}'. {suggest(hook.name, known)}"
            for hook in self._manager.get_hookcallers(plugin) or []
            if not hook.has_spec()
        ]

    def offers(self, hook: str, name_of: Callable[[Any], str]) -> dict[str, list[Offer[Any]]]:
        """Call one hook of each plugin, and group what they return by name."""
        found: dict[str, list[Offer[Any]]] = {}
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            plugin = implementation.plugin_name
            try:
                named = [(name_of(item), item) for item in implementation.function()]
            except (Exception, SystemExit) as error:
                self.problems.append(f"The plugin {plugin} failed in {hook}: {error!r}")
                continue
            for name, item in named:
                found.setdefault(name, []).append(Offer(item, *self._owners[plugin]))
        kind = hook.removeprefix("concord_").removesuffix("s")
        self.problems += [
            _clash(kind, name, offers) for name, offers in found.items() if len(offers) > 1
        ]
        return dict(sorted(found.items()))

    @cached_property
    def methods(self) -> dict[str, list[Offer[Method]]]:
        return self.offers("concord_methods", lambda method: method.spec.name)

    @cached_property
    def transforms(self) -> dict[str, list[Offer[Transform]]]:
        return self.offers("concord_transforms", lambda transform: transform.spec.name)

    @cached_property
    def commands(self) -> dict[str, list[Offer[Command]]]:
        return self.offers("concord_commands", lambda command: command.name)

    @cached_property
    def readers(self) -> list[Reader]:
        named = self.offers("concord_readers", lambda reader: reader.name)
        return [offer.item for offers in named.values() for offer in offers]

    def method(self, name: str) -> Offer[Method]:
        """Find a method. Raises `NotFoundError` for none, and `PluginError` for several."""
        return self._only("method", name, self.methods)

    def transform(self, name: str) -> Offer[Transform]:
        return self._only("transform", name, self.transforms)

    def command(self, name: str) -> Offer[Command]:
        """Find a command. Raises as `method` does."""
        return self._only("command", name, self.commands)

    def _only(self, kind: str, name: str, found: dict[str, list[Offer[T]]]) -> Offer[T]:
        if name not in found:
            raise NotFoundError(
                f"No installed plugin has the {kind} '{name}'.",
                " ".join([suggest(name, found), *self.problems]),
            )
        if len(found[name]) > 1:
            raise PluginError(_clash(kind, name, found[name]), "Uninstall one of them.")
        return found[name][0]


def _clash(kind: str, name: str, offers: list[Offer[T]]) -> str:
    return f"{' and '.join(offer.distribution for offer in offers)} both have a {kind} '{name}'."
