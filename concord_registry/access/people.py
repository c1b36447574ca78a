"""Who is admitted to a store, and in which roles."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pandas as pd

from concord_contracts.errors import InputError, NotFoundError, StateError, suggest
from concord_registry.access.approval import signed_reason
from concord_registry.canonical import digest_of
from concord_registry.ledger.entry import now, timestamp
from concord_registry.ledger.rules.people import check_roles
from concord_registry.ledger.state import OWNER, ROLES, TOKEN, LedgerState, Person
from concord_registry.store.keys import read_public_key
from concord_registry.store.store import PathLike, Store

LONGEST_NAME = 100
WELCOME_DAYS, MOST_DAYS = 7, 730


@dataclass(frozen=True)
class Token:
    """The store keeps only the digest of the `secret`."""

    secret: str = field(repr=False)
    person: Person


def check_person(name: str) -> str:
    name = " ".join(name.split())
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(
            f"{name[:LONGEST_NAME]!r} cannot name a person.",
            f"Use 1 to {LONGEST_NAME} printable characters.",
        )
    return name


def admit(store: Store, name: str, key: PathLike, roles: Sequence[str], reason: str) -> Person:
    data = {
        "name": check_person(name),
        "key": read_public_key(key),
        "roles": sorted(check_roles(list(roles))),
        **signed_reason("admit", reason),
    }
    store.create()
    with store.writing() as transaction:
        transaction.append("admit", data)
    return transaction.state.people[str(data["key"])]


def token_key(secret: str) -> str:
    """A token is 256 random bits, so a plain hash is enough to keep it secret."""
    return TOKEN + digest_of(secret.encode(errors="replace"))


def issue(store: Store, name: str, roles: Sequence[str], days: float, reason: str) -> Token:
    if not 0 < days <= MOST_DAYS:
        raise InputError(
            f"A token cannot last {days:g} days.", f"Give more than 0, and at most {MOST_DAYS}."
        )
    name, secret = check_person(name), f"concord_{secrets.token_urlsafe(32)}"
    data = {"key": token_key(secret), "roles": sorted(check_roles(list(roles)))}
    stated = signed_reason("admit", reason) | {"meaning": "I issue this token, in these roles."}
    store.create()
    with store.writing() as transaction:
        transaction.require("issue tokens", OWNER)
        # One person has one spelling in the ledger.
        name = next((person.name for person in transaction.state.named(name)), name)
        expires = timestamp(datetime.now(UTC) + timedelta(days))
        transaction.append("admit", {"name": name, "expires": expires, **data, **stated})
    return Token(secret, transaction.state.people[token_key(secret)])


def welcome(store: Store) -> Token | None:
    """Give the owner a token to sign in with, unless they had one that has yet to expire."""
    people = store.state().people
    owner = people.get(store.actor.key) if store.has_key() else None
    if owner is None or OWNER not in owner.roles:
        return None
    if any(p.name == owner.name and (p.expires or "") > now() for p in people.values()):
        return None
    return issue(store, owner.name, ROLES, WELCOME_DAYS, "to sign in to the console")


def revoke(
    store: Store, name: str, roles: Sequence[str], reason: str, token: str | None = None
) -> Person:
    """Withdraw roles from a person's key and from all of their tokens, or from one `token`."""
    with store.writing() as transaction:
        transaction.require("revoke keys", OWNER)
        held = _held(transaction.state, name, token)
        held = [person for person in held if OWNER not in person.roles] or held
        if roles and (lacking := check_roles(list(roles)).difference(*(p.roles for p in held))):
            raise StateError(
                f"{name} is no {' or '.join(sorted(lacking))}.", "See `concord people list`."
            )
        for person in held:
            if lost := person.roles.intersection(roles or person.roles):
                data = {"name": person.name, "key": person.key, "roles": sorted(lost)}
                transaction.append("revoke", data | signed_reason("revoke", reason))
    return transaction.state.people[held[0].key]


def _held(state: LedgerState, name: str, token: str | None) -> list[Person]:
    held = state.named(name)
    if not held:
        admitted = {person.name for person in state.people.values() if not person.revoked}
        raise NotFoundError(f"Nobody is admitted as '{name}'.", suggest(name, admitted))
    if token is None:
        return held
    start = TOKEN + token.removeprefix(TOKEN)
    found = [p for p in held if p.key.startswith(start) or p.key == token_key(token)]
    if len(found) != 1:
        # The argument is not repeated, as it may be a secret.
        raise NotFoundError(
            f"That names {len(found)} of the tokens of {name}, and not one.",
            "Give the token, or the start of its key from `concord people list`.",
        )
    return found


def describe(person: Person) -> dict[str, str | None]:
    return {
        "name": person.name,
        "roles": " ".join(role for role in (OWNER, *ROLES) if role in person.roles),
        "admitted": person.admitted,
        "revoked": person.revoked,
        "expires": person.expires,
        "key": person.key,
    }


def listing(state: LedgerState) -> pd.DataFrame:
    return pd.DataFrame([describe(person) for person in state.people.values()])
