"""What someone could do who can write to the database, knows the format, and has no key."""

import json
from dataclasses import replace

from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger.entry import HEADER, Entry, header_hash
from tests.support import sql


def read(store):
    rows = sql(store / "records.db", "SELECT * FROM entries ORDER BY seq")
    entries = [Entry(*row) for row in rows]
    for entry in entries:
        entry.check()
    return entries


def row_of(entry):
    return [getattr(entry, name) for name in (*HEADER, "body", "private")]


def rehashed(entry, **changes):
    entry = replace(entry, **changes)
    entry = replace(entry, body_digest=digest_of(entry.body) if entry.body else entry.body_digest)
    return replace(entry, hash=header_hash(*row_of(entry)[:6]))


def with_body(entry, **changes):
    """Change an unsigned entry's body, or a signed one's statement."""
    body = json.loads(entry.body)
    if "statement" in body:
        changes = {"statement": canonical(json.loads(body["statement"]) | changes).decode()}
    return replace(entry, body=canonical(body | changes))


def with_data(entry, **changes):
    body = json.loads(entry.body)
    data = json.loads(body["statement"])["data"] if "statement" in body else body["data"]
    return with_body(entry, data=data | changes)


def rechained(entries):
    """Number and link the entries afresh."""
    chain = []
    for seq, entry in enumerate(entries, 1):
        chain.append(rehashed(entry, seq=seq, previous=chain[-1].hash if chain else "0" * 64))
    return chain


def put(store, entry):
    sql(store / "records.db", "DELETE FROM entries WHERE seq = ?", entry.seq)
    sql(store / "records.db", "INSERT INTO entries VALUES (?,?,?,?,?,?,?,?,?)", *row_of(entry))


def rewrite(store, entries):
    for entry in rechained(entries):
        put(store, entry)


def truncate(store, last):
    for table in ("entries", "objects", "mentions", "assignments"):
        sql(store / "records.db", f"DELETE FROM {table} WHERE seq > ?", last)
