"""The ledger as a table."""

import pandas as pd

from concord_registry.store.ledger import Entry, read_entries
from concord_registry.store.store import Store

COLUMNS = ["seq", "time", "kind", "person", "version", "detail", "hash"]


def read_log(store: Store) -> pd.DataFrame:
    with store.reading() as transaction:
        transaction.require("read the ledger", "auditor")
        rows = [_row(entry) for entry in read_entries(transaction.connection)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _row(entry: Entry) -> tuple[object, ...]:
    entry.check()
    data = entry.data
    version = (
        f"{data['name']}:{data['number']}" if entry.kind == "register" else data.get("version")
    )
    if entry.kind == "score":
        detail = f"{data['samples']} sample(s), {data['no_calls']} no-call(s)"
    elif entry.kind == "refusal":
        detail = f"{data['action']}: {data['cause']}"
    else:
        detail = data.get("reason") or data.get("digest", "")
    person = entry.content["person"]
    return (
        entry.seq,
        entry.time,
        entry.kind,
        person,
        version or data.get("ref", ""),
        detail,
        entry.hash,
    )
