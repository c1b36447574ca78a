"""Gives each subject one standing assignment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd

from concord_contracts.errors import InputError, StateError, some
from concord_contracts.method import NO_CALL
from concord_contracts.progress import log
from concord_registry.cohorts.sources import Source
from concord_registry.scoring.batches import Scorers
from concord_registry.scoring.requests import Records, read_given
from concord_registry.store.ledger import Entry
from concord_registry.store.lookups import folded
from concord_registry.store.store import Store, Transaction
from concord_registry.trials.assignments import (
    Histories,
    Latest,
    duplicate_warnings,
    holders,
    is_void,
    look_up,
    table,
    values_digest,
)
from concord_registry.trials.runs import Run, read_run, subjects_of

# Given a version, the digest of each sample's values as that version reads them.
Digests = Callable[[str], Mapping[str, str]]


def assign(
    store: Store,
    scorers: Scorers,
    name: str,
    sources: Records | Sequence[Source],
    mapping: Source | Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Assign all of a run's subjects or none, and record that before returning."""
    with store.recording_refusal("assign", trial=name) as about:
        run = read_run(store, scorers, name, sources, "assign", "operator")
        subjects = subjects_of(run, mapping)
        warnings = [*run.batch.frame().attrs["warnings"], *run.warnings]
        with store.writing() as transaction:
            transaction.require("assign", "operator")
            if run.passed:
                digests = _digests(transaction, scorers, run, sources)
                histories, new = _assign(transaction, run, subjects, digests, about)
            else:
                failed = run.record(transaction, subjects)
    if not run.passed:
        raise run.failure(failed)
    warnings += duplicate_warnings(histories, new)
    for warning in warnings:
        log.warning(warning)
    results = table([histories[folded(s)][-1] for s in subjects.values()], run.pinned.trial)
    results.attrs = {"new": len(new), "warnings": warnings}
    return results


def _assign(
    transaction: Transaction,
    run: Run,
    subjects: Mapping[int, str],
    digests: Digests,
    about: dict[str, Any],
) -> tuple[Histories, set[str]]:
    """Give the histories of the run's subjects and any related ones, and who was assigned now."""
    trial, samples = run.pinned.confirm(transaction), run.batch.cohort.samples
    ids = {*subjects.values(), *samples[list(subjects)]}
    values = {values_digest(run.batch.cohort.x[row]) for row in subjects}
    histories = look_up(transaction, trial, ids | values)
    fresh = {
        row: subject
        for row, subject in subjects.items()
        if not any(
            digests(entry.data["version"]).get(samples[row]) == entry.data["values"]
            for entry in histories.get(folded(subject), ())
        )
    }
    _refuse_rescoring(run, subjects, fresh, histories, about)
    _refuse_shared_samples(run, fresh, histories, about)
    # A run of controls alone is worth recording; one that only repeats is not.
    if fresh or not subjects:
        recorded = run.record(transaction, fresh)
        for position, (row, subject) in enumerate(fresh.items()):
            history = histories.setdefault(folded(subject), [])
            data = _assignment(run, row, subject, history) | {"run": recorded.seq, "row": position}
            history.append(transaction.append("assign", data, trial=trial.id))
    return histories, set(map(folded, fresh.values()))


def _assignment(run: Run, row: int, subject: str, history: Sequence[Entry]) -> dict[str, Any]:
    outcome, attempt = run.outcome(row), len(history) + 1
    left = run.pinned.terms.protocol.retests + 1 - attempt
    return outcome | {
        "subject": history[0].data["subject"] if history else subject,
        "attempt": attempt,
        "retests_left": left if outcome["call"] == NO_CALL else 0,
        "supersedes": history[-1].seq if history else None,
    }


def _digests(
    transaction: Transaction, scorers: Scorers, run: Run, sources: Records | Sequence[Source]
) -> Digests:
    """Values are compared as they were first read, so an amendment makes no repeat look new."""

    @cache
    def under(ref: str) -> dict[str, str]:
        scorer = scorers.load(transaction, transaction.standing.versions[ref])
        cohort = run.batch.cohort
        if not scorer.reads.equals(cohort.features):
            try:
                cohort = read_given(sources, scorer)
            except InputError:
                return {}
        return dict(zip(cohort.samples, map(values_digest, cohort.x), strict=True))

    return under


def _refuse_rescoring(
    run: Run,
    subjects: Mapping[int, str],
    fresh: Mapping[int, str],
    histories: Histories,
    about: dict[str, Any],
) -> None:
    standing = {s: histories[folded(s)][-1] for s in subjects.values() if folded(s) in histories}
    if void := [subject for subject, entry in standing.items() if is_void(entry)]:
        about["subjects"] = void
        raise StateError(
            f"The assignments of {some(void)} were made void. Nobody in this run was assigned.",
            "Leave them out. Only an approver can restore one, with `concord trial correct`.",
        )
    retests = run.pinned.terms.protocol.retests
    if settled := [
        subject
        for subject in fresh.values()
        if subject in standing and not Latest.of(standing[subject]).allows_retest(retests)
    ]:
        about["subjects"] = settled
        raise StateError(
            f"These subjects are assigned already, from different values, and have no retest "
            f"left: {some(settled)}. Nobody in this run was assigned.",
            "Leave them out. If an assignment is wrong, an approver can supersede it with "
            "`concord trial correct`.",
        )


def _refuse_shared_samples(
    run: Run, fresh: Mapping[int, str], histories: Histories, about: dict[str, Any]
) -> None:
    """Otherwise a sample could be scored again under another subject, or without `--subjects`."""
    held = holders(histories)
    for row, subject in fresh.items():
        sample = run.batch.cohort.samples[row]
        if others := [s for s in held.get(folded(sample), ()) if folded(s) != folded(subject)]:
            holder = min(others)
            about["subjects"] = [holder, subject, sample]
            raise StateError(
                f"The sample {sample} is on record for the subject {holder}, so it cannot assign "
                f"{subject}. Nobody in this run was assigned.",
                "Check the table of subjects. If the record is wrong, an approver can mend it "
                "with `concord trial correct`.",
            )
