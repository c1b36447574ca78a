"""Recomputes recorded results from their stored inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.errors import IntegrityError
from concord_registry.audit.selection import Filters, select
from concord_registry.context import Context
from concord_registry.ledger.entry import MALFORMED, Entry, from_canonical
from concord_registry.ledger.state import LedgerState
from concord_registry.plugins import Plugins
from concord_registry.scoring.batches import Batch
from concord_registry.signatures.path import Scored
from concord_registry.signatures.verification import TOLERANCE, Scorer
from concord_registry.store.arrays import unpack_values
from concord_registry.store.attachments import inputs as input_digests
from concord_registry.store.indexes import ASSIGNING_KINDS, RESULT_KINDS
from concord_registry.store.records import batched
from concord_registry.trials.protocol import Terms
from concord_registry.trials.runs import Run, TrialSnapshot

CELLS_AT_ONCE, ENTRIES_AT_ONCE = 1 << 22, 2000
SCORED_KINDS = RESULT_KINDS | {"validate"}
REPLAYED_KINDS = SCORED_KINDS | {*ASSIGNING_KINDS, "release"}
Columns = dict[str, list[Any]]
Fetch = Callable[[Iterable[str]], dict[str, bytes]]
"""Gives objects by digest, each checked against it."""


@dataclass
class Replay:
    """How many results were recomputed, and how many of their scores to the last bit.

    The results include the score and call of each sample of a validation.
    """

    results: int = 0
    identical: int = 0
    largest_difference: float = 0.0
    assignments: int = 0


def replay_store(context: Context, filters: Filters) -> Replay:
    """As an auditor, replay the store's results that pass the filters."""
    with context.store.reading() as transaction:
        transaction.require("replay results", "auditor")
        fetch = partial(transaction.get_many, what="A signature, input or result")
        return replay(select(transaction, filters), transaction.state, fetch, context.plugins)


def replay(entries: Iterable[Entry], state: LedgerState, fetch: Fetch, plugins: Plugins) -> Replay:
    """Raise `IntegrityError` at an entry whose calls, arms or scores do not come out again."""
    scorer_of = cache(lambda digest: Scorer(fetch([digest])[digest], digest, plugins))
    found, run, run_seq = Replay(), None, 0
    held: dict[int, Entry] = {}
    for group in _groups(entries, scorer_of):
        entry = group[0]
        try:
            if entry.kind in SCORED_KINDS:
                batch = _rescored(group, state, scorer_of(entry.data["digest"]), fetch, found)
            if entry.kind == "run":
                run, run_seq = _run(entry, state, batch), entry.seq
                if entry.data.get("holds"):
                    held[entry.seq] = entry
            elif entry.kind == "release":
                if source := held.pop(entry.data["run"], None):
                    # Its results were counted when it was held.
                    scorer = scorer_of(source.data["digest"])
                    batch = _rescored([source], state, scorer, fetch, Replay())
                    run, run_seq = _run(source, state, batch), source.seq
            elif run is not None and entry.kind in ASSIGNING_KINDS and _is_from(entry, run_seq):
                _compare(entry, run.outcome(entry.data["row"]), entry.data)
                found.assignments += 1
        except MALFORMED:
            raise entry.fault("or one just after it is malformed") from None
    return found


def _is_from(entry: Entry, run: int) -> bool:
    """A correction that only sets an arm computed nothing; one from values follows its own run."""
    return bool(entry.data["run"] == run) and (entry.kind == "assign" or entry.data["rescored"])


def _groups(entries: Iterable[Entry], scorer_of: Callable[[str], Scorer]) -> Iterator[list[Entry]]:
    """Put consecutive scorings of one version together: a batch changes no result."""
    group: list[Entry] = []
    cells = 0
    for entry in entries:
        if entry.kind not in REPLAYED_KINDS:
            continue
        size, alike = 0, False
        if entry.kind == "score":
            digest = entry.data["digest"]
            size = entry.data["samples"] * len(scorer_of(digest).reads)
            alike = bool(group) and group[0].kind == "score" and group[0].data["digest"] == digest
        if group and not (alike and cells + size <= CELLS_AT_ONCE and len(group) < ENTRIES_AT_ONCE):
            yield group
            group, cells = [], 0
        group.append(entry)
        cells += size
    if group:
        yield group


def _rescored(
    group: Sequence[Entry], state: LedgerState, scorer: Scorer, fetch: Fetch, found: Replay
) -> Batch:
    """Compare a group's results with its inputs. Give the last batch, which for a run is all."""
    first = group[0]
    # A validation's first object has its statistics. The rest are laid out as a scoring's are.
    named = [entry.content["objects"][1 if first.kind == "validate" else 0 :] for entry in group]
    recorded = _recorded(group, [digests[0] for digests in named], fetch)
    inputs = [d for e, own in zip(group, named, strict=True) for d in input_digests(e.data, own)]
    # One large scoring is taken an object at a time, as it may not fit in memory twice.
    whole, done = len(group) > 1 or first.kind == "run" or not inputs, 0
    for digests in [inputs] if whole else batched(inputs, 1):
        stored = fetch(digests)
        values = unpack_values([stored[digest] for digest in digests], len(scorer.reads))
        start, done = done, done + len(values)
        if done > len(recorded["sample"]):
            break
        then = {name: column[start:done] for name, column in recorded.items()}
        cohort = Cohort(pd.Index(then["sample"], dtype=object), scorer.reads, values)
        batch = Batch.score(state.versions[first.data["version"]], scorer, cohort)
        _compare_scores(batch.scored, then, found)
    if done != len(recorded["sample"]):
        raise ValueError("The inputs and the results differ in number.")
    return batch


def _recorded(group: Sequence[Entry], digests: Sequence[str], fetch: Fetch) -> Columns:
    """Give the recorded results, each with its `entry`. A validation has no percentiles."""
    stored, names = fetch(digests), ["sample", "score", "call"]
    parsed = [from_canonical(stored[digest]) for digest in digests]
    if group[0].kind == "validate":
        parsed = [pd.DataFrame(results["samples"]).to_dict("list") for results in parsed]
    else:
        names += ["percentile", "components"]
        for results in parsed:
            # Give each sample its scores of components or classes, in the order of their names.
            named = [column for _, column in sorted(results["components"].items())]
            results["components"] = [[c[row] for c in named] for row in range(len(results["call"]))]
    owners = [entry for entry, results in zip(group, parsed, strict=True) for _ in results["call"]]
    return {"entry": owners} | {name: [c for each in parsed for c in each[name]] for name in names}


def _compare_scores(now: Scored, then: Columns, found: Replay) -> None:
    scores = np.array(then["score"], dtype=float)
    same = _close(now.score, scores) & (now.call == np.array(then["call"], dtype=object))
    if "percentile" in then:
        same &= _close(now.percentile, np.array(then["percentile"], dtype=float))
        if now.components:
            named = np.column_stack([column for _, column in sorted(now.components.items())])
            same &= _close(named, np.array(then["components"], dtype=float)).all(axis=1)
    for row in np.flatnonzero(~same)[:1]:
        entry, sample, call = (then[name][row] for name in ("entry", "sample", "call"))
        was, is_now = f"{call} ({scores[row]})", f"{now.call[row]} ({now.score[row]})"
        raise _differs(entry, f"{sample} was {was}, and is now {is_now}")
    differences = np.nan_to_num(np.abs(now.score - scores))
    found.results += len(scores)
    found.identical += int((differences == 0).sum())
    found.largest_difference = float(differences.max(initial=found.largest_difference))


def _close(now: Floats | float, then: Floats | float) -> Any:
    return np.isclose(now, then, TOLERANCE, TOLERANCE, equal_nan=True)


def _run(entry: Entry, state: LedgerState, batch: Batch) -> Run:
    trial = state.trials[entry.trial]
    run = Run(TrialSnapshot(trial, Terms.model_validate(trial.terms_at(entry.seq))), batch)
    _compare(entry, {"passed": run.passed}, entry.data)
    # JSON keeps no order among a protocol's controls.
    recorded = {control["control"]: control for control in entry.data["controls"]}
    for control in run.controls:
        _compare(entry, control, recorded[control["control"]])
    return run


def _compare(entry: Entry, now: dict[str, Any], then: dict[str, Any]) -> None:
    # The wording of a reason may change between releases.
    for name in sorted(now.keys() - {"quality", "fault"}):
        new, old = now[name], then[name]
        numbers = isinstance(new, float) and isinstance(old, float)
        if not (_close(new, old) if numbers else new == old):
            raise _differs(entry, f"its {name} was {old}, and is now {new}")


def _differs(entry: Entry, how: str) -> IntegrityError:
    return IntegrityError(
        f"Ledger entry {entry.seq} ({entry.kind}) does not replay: {how}.",
        "Try again with the library versions that `concord show` lists. If it still differs, "
        "the record is wrong.",
    )
