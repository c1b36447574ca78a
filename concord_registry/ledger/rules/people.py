"""Rules for founding a store, and for admitting and revoking keys and tokens."""

from dataclasses import replace

from concord_contracts.errors import InputError, StateError, suggest
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.state import OWNER, ROLES, TOKEN, LedgerState, Person


def found(state: LedgerState, entry: Entry) -> LedgerState:
    if state.people:
        raise StateError("This store has an owner already.", "Ask them to admit you.")
    roles = frozenset({OWNER, *ROLES})
    return state.with_person(
        Person(entry.content["person"], entry.content["key"], roles, entry.time)
    )


def check_roles(roles: list[str]) -> frozenset[str]:
    if not roles:
        raise InputError("No role was given.", f"Choose from: {', '.join(ROLES)}.")
    for role in roles:
        if role not in ROLES:
            raise InputError(f"'{role}' is not a role that can be given.", suggest(role, ROLES))
    return frozenset(roles)


def admit(state: LedgerState, entry: Entry) -> LedgerState:
    """Admit a key or a token, or give an admitted key further roles."""
    state.require(entry.content["key"], "admit people", OWNER)
    name, key, roles = entry.data["name"], entry.data["key"], check_roles(entry.data["roles"])
    if key.startswith(TOKEN):
        if key in state.people or not entry.data["expires"] > entry.time:
            raise StateError("A token must be new, and expire in the future.", "Issue another.")
        token = Person(name, key, roles, entry.time, expires=entry.data["expires"])
        return state.with_person(token)
    person = state.people.get(key, Person(name, key, frozenset(), entry.time))
    if person.revoked:
        raise StateError(f"This key of {person.name} was revoked.", "Admit a new key.")
    if person.name != name:
        raise StateError(
            f"This key is admitted already, as {person.name}.", "Each person needs their own key."
        )
    if roles <= person.roles:
        raise StateError(f"{name} has these roles already.", "There is nothing to do.")
    for other in state.named(name):
        if other.key != key and not other.expires:
            raise StateError(
                f"{other.name} has another key already.", "Revoke it first, or use another name."
            )
    return state.with_person(replace(person, roles=person.roles | roles))


def revoke(state: LedgerState, entry: Entry) -> LedgerState:
    """Withdraw roles. A key that is left with none is revoked for good."""
    state.require(entry.content["key"], "revoke keys", OWNER)
    person = state.people[entry.data["key"]]
    if OWNER in person.roles:
        raise StateError("The owner's key cannot be revoked.", "Name someone else.")
    roles = check_roles(entry.data["roles"])
    if lacking := roles - person.roles:
        raise StateError(
            f"{person.name} is no {' or '.join(sorted(lacking))}.", "See `concord people list`."
        )
    left = person.roles - roles
    return state.with_person(replace(person, roles=left, revoked=None if left else entry.time))
