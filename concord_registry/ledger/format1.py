"""Reads the entries that Concord 0.1.0 wrote. Users' stores depend on it, so never edit it."""

from typing import Any

from msgspec import Struct, convert

from concord_registry.canonical import canonical

KINDS = frozenset(
    {"found", "admit", "revoke", "register", "lock", "approve", "import", "retire"}
    | {"open", "amend", "close", "assign", "correct", "score", "run", "rescore"}
    | {"validate", "analysis", "export", "bundle", "refusal"}
)


class Body(Struct):
    person: str
    key: str
    data: dict[str, Any]
    objects: list[str]
    after: str
    salt: str
    request: str = ""
    signature: str | None = None


def fields(kind: str, body: Body) -> dict[str, Any]:
    """Return an entry's data under today's names. Format 1 told objects apart by position."""
    data, objects = body.data, body.objects
    first = objects[0] if objects else None
    if kind in ("score", "run", "rescore"):
        return data | {"results": first, "inputs": objects[1:]}
    if kind == "validate":
        rows = objects[1] if len(objects) > 1 else None
        return data | {"statistics": first, "rows": rows, "inputs": objects[2:]}
    if kind == "analysis":
        return data | {"output": first}
    if kind == "refusal":
        # These were stored as the caller gave them, which need not have been text.
        typed = {name: str(data[name]) for name in ("ref", "trial") if data.get(name) is not None}
        subjects = [str(each) for each in convert(data.get("subjects", []), list)]
        return data | typed | {"command": data.get("action"), "subjects": subjects}
    if kind in ("found", "admit"):
        # People had no ids. The rules of format 1 derive them.
        return data | {"person_id": ""}
    return data


def signed_message(previous: str, time: str, kind: str, trial: str, body: dict[str, Any]) -> bytes:
    unsigned = {name: value for name, value in body.items() if name != "signature"}
    return b"concord ledger entry\n" + canonical([previous, time, kind, trial, unsigned])
