"""Who is admitted to a store, and in which roles."""

from collections.abc import Sequence

import pandas as pd

from concord_contracts.errors import InputError, NotFoundError, suggest
from concord_registry.signing import stating
from concord_registry.store.keys import read_public_key
from concord_registry.store.rules.people import check_roles
from concord_registry.store.standing import OWNER, ROLES, Person, Standing
from concord_registry.store.store import PathLike, Store

LONGEST_NAME = 100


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
        **stating("admit", reason),
    }
    store.create()
    with store.writing() as transaction:
        transaction.append("admit", data)
    return transaction.standing.people[str(data["key"])]


def revoke(store: Store, name: str, roles: Sequence[str], reason: str) -> Person:
    with store.writing() as transaction:
        transaction.require("revoke keys", OWNER)
        admitted = {p.name: p for p in transaction.standing.people.values() if not p.revoked}
        if name not in admitted:
            raise NotFoundError(f"Nobody is admitted as '{name}'.", suggest(name, admitted))
        person = admitted[name]
        data = {"name": name, "key": person.key, "roles": sorted(set(roles) or person.roles)}
        transaction.append("revoke", data | stating("revoke", reason))
    return transaction.standing.people[person.key]


def describe(person: Person) -> dict[str, str | None]:
    return {
        "name": person.name,
        "roles": " ".join(role for role in (OWNER, *ROLES) if role in person.roles),
        "admitted": person.admitted,
        "revoked": person.revoked,
        "key": person.key,
    }


def listing(standing: Standing) -> pd.DataFrame:
    return pd.DataFrame([describe(person) for person in standing.people.values()])
