"""Supersedes an assignment, signed and with a reason. The original stays."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from msgspec.structs import asdict

from concord_contracts.errors import InputError, NotFoundError, StateError, some, suggest
from concord_contracts.progress import log
from concord_registry.access.approval import check_reason
from concord_registry.cohorts.variables import ClinicalSource
from concord_registry.context import Context
from concord_registry.identity import folded
from concord_registry.ledger import kinds
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.state import Trial
from concord_registry.readers.sources import Source
from concord_registry.store.store import Store, Transaction
from concord_registry.trials.assignments import (
    duplicate_warnings,
    is_void,
    look_up,
    sample_owners,
    table,
)
from concord_registry.trials.runs import Run, read_run

ACTION = "correct an assignment"


def correct(
    context: Context,
    name: str,
    subject: str,
    reason: str,
    arm: str | None,
    sources: Sequence[Source] | None,
    sample: str | None,
    void: bool,
    clinical: ClinicalSource | None = None,
) -> pd.DataFrame:
    """Supersede an assignment in the one way that was asked for."""
    if (arm is not None) + (sources is not None) + void != 1:
        raise InputError("A correction takes one of --arm, --file and --void.", "Give one.")
    if sources is not None:
        return correct_values(context, name, subject, sources, sample, reason, clinical)
    if sample is not None or clinical is not None:
        raise InputError("--sample and --clinical go with --file.", "Give that file too.")
    return correct_arm(context.store, name, subject, arm, reason)


def correct_arm(
    store: Store, name: str, subject: str, arm: str | None, reason: str
) -> pd.DataFrame:
    """Keep the result and change the arm. With no arm, the assignment is void."""
    with (
        store.recording_refusal("correct", trial=name, subjects=[subject]),
        store.writing() as transaction,
    ):
        transaction.require(ACTION, "approver")
        trial = transaction.state.trial(name)
        current = _current_assignment(transaction, trial, subject)
        arms = {arm for terms in trial.terms for arm in terms.protocol.arms.values()}
        if arm is not None and arm not in arms:
            raise InputError(f"{name} has no arm '{arm}'.", suggest(arm, sorted(arms)))
        if arm == current.data.arm:
            raise StateError(
                f"The assignment of {subject} is so already.", "There is nothing to do."
            )
        if is_void(current):
            remedy = "Void that assignment first, or give this subject's own sample with --file."
            _refuse_if_held(transaction, trial, current, current.data.sample, remedy)
        return _supersede(transaction, trial, current, {"arm": arm, "rescored": False}, reason)


def correct_values(
    context: Context,
    name: str,
    subject: str,
    sources: Sequence[Source],
    sample: str | None,
    reason: str,
    clinical: ClinicalSource | None,
) -> pd.DataFrame:
    """Assign again from the right values, as after a sample swap. The run's controls must pass."""
    with context.store.recording_refusal("correct", trial=name, subjects=[subject]):
        check_reason(reason)
        run = read_run(context, name, sources, ACTION, "approver", clinical=clinical)
        for warning in run.warnings:
            log.warning(warning)
        with context.store.writing() as transaction:
            transaction.require(ACTION, "approver")
            trial = run.snapshot.confirm(transaction)
            current = _current_assignment(transaction, trial, subject)
            row = _row(run, sample, current)
            if sample is None and run.passed:
                found = run.batch.cohort.samples[row]
                remedy = "Check the file. To mend a swap, name the sample with --sample."
                _refuse_if_held(transaction, trial, current, found, remedy)
            recorded = run.record(transaction, {row: current.data.subject})
            if run.passed:
                changes = run.outcome(row) | {"run": recorded.seq, "row": 0, "release": None}
                changes["rescored"] = True
                return _supersede(transaction, trial, current, changes, reason)
    raise run.failure(recorded)


def _current_assignment(transaction: Transaction, trial: Trial, subject: str) -> Entry:
    history = look_up(transaction, trial, [subject]).get(folded(subject))
    if history is None:
        raise NotFoundError(
            f"{trial.name} has no subject '{subject}'.",
            f"See `concord trial status {trial.name} --table assignments`.",
        )
    return history[-1]


def _refuse_if_held(
    transaction: Transaction, trial: Trial, current: Entry, sample: str, remedy: str
) -> None:
    """Only an approver who names another subject's sample means to use it."""
    held = sample_owners(look_up(transaction, trial, [sample])).get(folded(sample), set())
    if others := sorted(held - {current.data.subject}):
        raise StateError(f"The sample {sample} is on record for {some(others)}.", remedy)


def _row(run: Run, sample: str | None, current: Entry) -> int:
    """Find the sample that was named; else the one on record, else the run's only one."""
    rows, samples = run.patient_rows, run.batch.cohort.samples
    row = run.rows.get(folded(sample or current.data.sample))
    if row is not None and row in rows:
        return row
    if sample is None and len(rows) == 1:
        return rows[0]
    raise InputError(
        f"Beside its controls, the run has no sample '{sample or current.data.sample}'.",
        f"Name the subject's sample with --sample. It has: {some(samples[rows]) or 'none'}.",
    )


def _supersede(
    transaction: Transaction, trial: Trial, current: Entry, changes: dict[str, Any], reason: str
) -> pd.DataFrame:
    fields = asdict(current.data) | changes
    fields |= {"supersedes": current.seq, "retests_left": 0, "reason": check_reason(reason)}
    data = kinds.Correct(**fields)
    entry = transaction.append(data, trial.id)
    corrected = table([entry], trial)
    related = look_up(transaction, trial, [data.subject, data.sample, data.values])
    warnings = duplicate_warnings(related, {folded(data.subject)})
    corrected.attrs = {"was": current.data.arm, "warnings": warnings}
    return corrected
