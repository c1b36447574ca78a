"""Who may do what, and which version is in which state.

No table holds this. It is derived from the ledger's signed entries, by the same rules when they
are written and whenever they are read, so there is nothing else to tamper with.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from concord_contracts.errors import NotAllowedError, RefusedError, StateError
from concord_registry.store.ledger import GENESIS, Entry
from concord_registry.store.versions import Version, resolve

ROLES = frozenset({"author", "approver", "operator", "auditor"})


@dataclass(frozen=True)
class Person:
    name: str
    key: str
    roles: frozenset[str]


@dataclass(frozen=True)
class Standing:
    """The store as of the signed entry `seq`, whose hash is `after`."""

    seq: int = 0
    after: str = GENESIS
    people: Mapping[str, Person] = field(default_factory=dict)
    versions: Mapping[str, Version] = field(default_factory=dict)

    def then(self, entry: Entry) -> Standing:
        """Give the standing after a signed entry, or refuse the entry."""
        return replace(RULES[entry.kind](self, entry), seq=entry.seq, after=entry.hash)

    def replay(self, entry: Entry) -> Standing:
        """Follow a stored signed entry, which must be intact and must have been allowed."""
        entry.check()
        self.check_follows(entry)
        if "signature" not in entry.content:
            raise entry.fault("is not signed")
        try:
            return self.then(entry)
        except RefusedError as error:
            raise entry.fault(f"was not allowed: {error.cause.rstrip('.')}") from None

    def check_follows(self, entry: Entry) -> None:
        """Each entry names the signed one before it, so that none of those can vanish unseen."""
        if entry.content["after"] != self.after:
            raise entry.fault("follows a signed entry that is missing or altered")

    def require(self, key: str, action: str, *roles: str) -> Person:
        """Give the key's person, who must hold one of the roles."""
        person = self.people.get(key)
        if person is None or person.roles.isdisjoint(roles):
            who = (
                "Your key is not admitted to this store"
                if person is None
                else f"{person.name} lacks it"
            )
            raise NotAllowedError(
                f"It takes the {' or '.join(roles)} role to {action}. {who}.",
                "Give the right key with --key, or ask the store's owner.",
            )
        return person

    def resolve(self, ref: str, digest: str | None = None) -> Version:
        return resolve(self.versions.values(), ref, digest)

    def require_locked(self, version: Version) -> None:
        """Refuse a version that may not score patients now."""
        state = self.versions[version.ref].state
        if state == "draft":
            raise StateError(
                f"{version.ref} is a draft, and only a locked version scores.",
                f"Lock it with `concord lock {version.ref} --reason TEXT`.",
            )
        if state == "retired":
            raise StateError(
                f"{version.ref} is retired.", "Choose a locked one from `concord list`."
            )
        self.require_components(version)

    def require_components(self, version: Version) -> None:
        for ref in version.embeds:
            if self.versions[ref].state == "retired":
                raise StateError(
                    f"{version.ref} embeds {ref}, which is retired.",
                    "Train the combination again on locked components.",
                )

    def with_version(self, version: Version) -> Standing:
        return replace(self, versions={**self.versions, version.ref: version})


def _found(standing: Standing, entry: Entry) -> Standing:
    if standing.people:
        raise StateError("This store has an owner already.", "Ask them to admit you.")
    owner = Person(entry.content["person"], entry.content["key"], ROLES | {"owner"})
    return replace(standing, people={owner.key: owner})


def _register(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "register a version", "author")
    data = entry.data
    version = Version(data["name"], data["number"], data["digest"], "draft", (entry,))
    if version.ref in standing.versions:
        raise StateError(
            f"MLflow gave out the number of {version.ref} a second time.",
            "Run `concord audit verify`, and restore MLflow's database from a backup.",
        )
    return standing.with_version(version)


def signed_version(standing: Standing, entry: Entry) -> Version:
    """The version that a signing is about, with the signing added to its history."""
    version = standing.resolve(entry.data["version"])
    if version.digest != entry.data["digest"]:
        raise StateError(f"{version.ref} does not have the signed digest.", "Sign it again.")
    return replace(version, history=(*version.history, entry))


def _lock(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "lock a version", "author")
    version = signed_version(standing, entry)
    if version.state != "draft":
        raise StateError(
            f"{version.ref} is {version.state}, and only a draft can be locked.",
            "Name a draft from `concord list` as NAME:VERSION.",
        )
    standing.require_components(version)
    return standing.with_version(replace(version, state="locked"))


def _retire(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "retire a version", "approver")
    version = signed_version(standing, entry)
    if version.state == "retired":
        raise StateError(f"{version.ref} is retired already.", "There is nothing to do.")
    return standing.with_version(replace(version, state="retired"))


RULES: dict[str, Callable[[Standing, Entry], Standing]] = {
    "found": _found,
    "register": _register,
    "lock": _lock,
    "retire": _retire,
}
