"""The ledger as a table."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from itertools import islice, zip_longest
from typing import Any

import pandas as pd

from concord_contracts.errors import InputError
from concord_registry.audit.cohorts import COHORT_KINDS, memberships
from concord_registry.audit.selection import Filters, ids_of, select, version_of
from concord_registry.audit.tables import chunks
from concord_registry.identity import folded
from concord_registry.ledger.entry import Entry, from_canonical
from concord_registry.ledger.state import Person
from concord_registry.scoring.batches import recorded_warnings
from concord_registry.store.indexes import RESULT_KINDS
from concord_registry.store.store import Store, Transaction

COLUMNS = ["seq", "time", "kind", "person", "version", "trial", "subject", "sample", "detail"]
COLUMNS += ["hash"]
Row = tuple[Any, ...]
SHOWN_FILES = 3
FILE_FACTS = {
    "format": "{}",
    "sheet": "sheet {}",
    "separator": "separator {!r}",
    "orientation": "{}",
    "id_column": "ids in column {}",
    "unit": "{} read",
    "summed": "{} feature(s) summed",
    "averaged": "{} feature(s) averaged",
    "dropped_features": "{} feature(s) dropped",
    "dropped_columns": "{} column(s) dropped",
    "dropped_rows": "{} row(s) dropped",
}


def read_log(store: Store, filters: Filters, last: int | None = None) -> pd.DataFrame:
    """Give a row for each entry. Asked about a subject or cohort, give one for each result."""
    if last is not None and not 0 < last < 2**31:
        raise InputError(
            f"Cannot show the last {last} rows.", "Give a number from 1, or none for all."
        )
    with store.reading() as transaction:
        ids = None
        if filters.subject is None:
            transaction.require("read the ledger", "auditor")
        else:
            transaction.require("look up a subject", "auditor", "operator")
            ids = ids_of(transaction, filters.subject, filters.trial)
        by_result = ids is not None or filters.cohort is not None
        with closing(select(transaction, filters, backwards=last is not None)) as chosen:
            # Each entry gives at least one row.
            entries = chosen if last is None else reversed(list(islice(chosen, last)))
            found = deque(rows(transaction, entries, by_result, ids), last)
    return pd.DataFrame(list(found), columns=COLUMNS)


def rows(
    transaction: Transaction, entries: Iterable[Entry], by_result: bool, ids: Set[str] | None = None
) -> Iterator[Row]:
    trials = {trial.id: trial.name for trial in transaction.state.trials.values()}
    people = transaction.state.people
    for chunk in chunks(entries):
        digests = [e.content["objects"][0] for e in chunk if by_result and e.kind in RESULT_KINDS]
        results = transaction.get_many(digests, "A result")
        for entry in chunk:
            data, trial = entry.data, trials.get(entry.trial, "")
            start = entry.seq, entry.time, entry.kind, _person(people, entry), version_of(entry)
            if by_result and entry.kind in RESULT_KINDS:
                parts = _results(entry, from_canonical(results[entry.content["objects"][0]]), ids)
            elif ids is not None and entry.kind in COHORT_KINDS:
                parts = [("", *found) for found in memberships(transaction, entry, ids)]
            else:
                noted = recorded_warnings(transaction, entry) if entry.kind in RESULT_KINDS else []
                parts = [(data.get("subject", ""), data.get("sample", ""), detail(entry, noted))]
            for part in parts:
                yield *start, trial, *part, entry.hash


def _person(people: Mapping[str, Person], entry: Entry) -> str:
    """A stranger's refusal bears their login name, which may be that of someone admitted."""
    name, known = str(entry.content["person"]), people.get(entry.content["key"])
    return name if known and known.admitted <= entry.time else f"{name} (key not admitted)"


def _results(entry: Entry, results: Mapping[str, list[Any]], ids: Set[str] | None) -> list[Row]:
    found: list[Row] = []
    columns = entry.data.get("subjects", []), results["sample"], results["call"], results["score"]
    for subject, sample, call, score in zip_longest(*columns, fillvalue=""):
        if ids is None or folded(sample) in ids or (subject and folded(subject) in ids):
            # A failed or held run gave out no result, and a look-up must not give it either.
            text = "the run was held" if entry.data.get("holds") else _call(call, score)
            if not entry.data.get("passed", True):
                text = "the run failed its controls"
            found.append((sample, "", text) if entry.kind == "rescore" else (subject, sample, text))
    return found


def detail(entry: Entry, warnings: Sequence[str] = ()) -> str:
    """Say in a line what an entry records."""
    data = entry.data
    text = DETAILS[entry.kind](data) if entry.kind in DETAILS else ""
    accepted = [f"accepted: {caution}" for caution in data.get("accepted_cautions", ())]
    files = _files(data.get("files", []))
    return "; ".join(filter(None, [text, *warnings, *files, data.get("reason"), *accepted]))


def _files(files: Sequence[Mapping[str, Any]]) -> list[str]:
    """Say how the first few files of a scoring or run were read. The entry has them all."""
    more = [f"{len(files) - SHOWN_FILES} more file(s)"] if len(files) > SHOWN_FILES else []
    return [*map(_file, files[:SHOWN_FILES]), *more]


def _file(file: Mapping[str, Any]) -> str:
    facts = ", ".join(text.format(file[key]) for key, text in FILE_FACTS.items() if key in file)
    return f"file {file['sha256'][:12]} ({facts})" if "sha256" in file else f"table ({facts})"


def _call(call: str, score: Any) -> str:
    return call if score is None else f"{call} ({score:.4g})"


def _counts(data: Mapping[str, Any]) -> str:
    return f"{data['samples']} sample(s), {data['no_calls']} no-call(s)"


def _run(data: Mapping[str, Any]) -> str:
    faults = [f"{c['control']} {c['fault']}" for c in data["controls"] if c["fault"]]
    passed = "; controls passed" if data["controls"] else ""
    held = f"; HELD: {', '.join(data['holds'])}" if data.get("holds") else ""
    return _counts(data) + (f"; FAILED: {'; '.join(faults)}" if faults else passed) + held


def _assignment(data: Mapping[str, Any]) -> str:
    parts = [
        f"{_call(data['call'], data['score'])}, arm {data['arm']}" if data["arm"] else "void",
        "borderline" if data["borderline"] else "",
        f"supersedes entry {data['supersedes']}" if data["supersedes"] else "",
    ]
    return ", ".join(filter(None, parts))


def _validation(data: Mapping[str, Any]) -> str:
    headline = data["headline"]
    figure = "not computable" if headline["estimate"] is None else f"{headline['estimate']:.3g}"
    if headline["low"] is not None and headline["high"] is not None:
        figure += f" ({headline['low']:.3g} to {headline['high']:.3g})"
    return (
        f"{headline['name']} {figure}, {data['basis']}, n = {data['n']}; {data['outcome']}; "
        f"cohort {data['cohort'][:12]}"
    )


def _registration(data: Mapping[str, Any]) -> str:
    parent = f", from {data['parent']}" if data["parent"] else ""
    return f"{data['method']}, digest {data['digest'][:12]}{parent}"


def _roles(data: Mapping[str, Any]) -> str:
    token = "a token for " if data["key"].startswith("token:") else ""
    return f"{token}{data['name']} as {', '.join(data['roles'])}"


def _arms(data: Mapping[str, Any]) -> str:
    return ", ".join(f"{call} to {arm}" for call, arm in data["protocol"]["arms"].items())


DETAILS: dict[str, Callable[[Mapping[str, Any]], str]] = {
    "found": lambda _: "started the store, as its owner",
    "admit": _roles,
    "revoke": _roles,
    "register": _registration,
    "import": lambda data: f"{data['source']}, with {len(data['signings'])} signing(s)",
    "export": lambda data: f"digest {data['digest'][:12]}",
    "validate": _validation,
    "analysis": lambda data: f"concord {data['command']}",
    "score": _counts,
    "open": _arms,
    "amend": _arms,
    "run": _run,
    "assign": _assignment,
    "correct": _assignment,
    "release": lambda data: f"the run of entry {data['run']}, held for {', '.join(data['holds'])}",
    "rescore": lambda data: f"compared for an amendment: {_counts(data)}",
    "bundle": lambda data: f"exported for audit, through entry {data['through']}",
    "backup": lambda data: f"to {data['place']}, through entry {data['entries']}",
    "refusal": lambda data: f"{data['action']}: {data['cause']}",
}
