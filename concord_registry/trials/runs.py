"""A run: one laboratory batch of subjects' samples and the protocol's controls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, StateError, some
from concord_registry.cohorts.cells import MISSING
from concord_registry.cohorts.sources import Source, label
from concord_registry.cohorts.tables import column, read_table
from concord_registry.scoring.batches import Batch, Scorers, numbers
from concord_registry.scoring.requests import Records, read_given
from concord_registry.store.ledger import Entry
from concord_registry.store.lookups import LONGEST_ID, folded
from concord_registry.store.standing import Trial
from concord_registry.store.store import Store, Transaction
from concord_registry.trials.assignments import values_digest
from concord_registry.trials.protocol import Terms

# An error such as #REF!, or a long number that lost its last digits.
SPREADSHEET_DAMAGE = re.compile(r"#[A-Z/0]+[!?]|\d([.,]\d+)?[Ee]\+\d+")


@dataclass(frozen=True)
class Pinned:
    """A trial as it stood when a command began."""

    trial: Trial
    terms: Terms

    @classmethod
    def read(cls, transaction: Transaction, name: str) -> Pinned:
        trial = transaction.standing.trial(name)
        return cls(trial, Terms.model_validate(trial.terms[-1]))

    def confirm(self, transaction: Transaction) -> Trial:
        """Give the trial as it is now, which must still have these terms."""
        trial = transaction.standing.trials[self.trial.id]
        if len(trial.terms) != len(self.trial.terms):
            raise StateError(f"{trial.name} was amended a moment ago.", "Run the command again.")
        return trial


@dataclass(frozen=True)
class Run:
    pinned: Pinned
    batch: Batch

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each sample's row, by its folded id."""
        samples = self.batch.cohort.samples
        rows = {folded(sample): row for row, sample in enumerate(samples)}
        if twins := [s for row, s in enumerate(samples) if rows[folded(s)] != row]:
            raise InputError(
                f"Some sample ids are respellings of another: {some(twins)}.",
                "Give each its own id.",
            )
        return rows

    @cached_property
    def control_rows(self) -> dict[str, int | None]:
        return {name: self.rows.get(folded(name)) for name in self.pinned.terms.protocol.controls}

    @cached_property
    def former_controls(self) -> list[int]:
        """A laboratory may go on running a control that an amendment dropped. It is no subject."""
        names = {
            folded(c) for each in self.pinned.trial.terms for c in each["protocol"]["controls"]
        }
        rows = {self.rows[name] for name in names if name in self.rows}
        return sorted(rows.difference(self.control_rows.values()))

    @property
    def warnings(self) -> list[str]:
        former = list(self.batch.cohort.samples[self.former_controls])
        return [f"Left out, as controls of an earlier protocol: {some(former)}."] if former else []

    @property
    def patient_rows(self) -> list[int]:
        controls = {*self.control_rows.values(), *self.former_controls}
        return [row for row in self.rows.values() if row not in controls]

    @cached_property
    def controls(self) -> list[dict[str, Any]]:
        """Each control's score against its range. One that is absent or a no-call fails."""
        found, scored = [], self.batch.scored
        for name, allowed in self.pinned.terms.protocol.controls.items():
            row = self.control_rows[name]
            score = None if row is None else numbers(scored.score[[row]])[0]
            if row is None:
                fault = "is absent"
            elif score is None:
                fault = f"is a no-call: {scored.reason[row]}"
            else:
                outside = f"scored {score:.6g}, outside {allowed.low:g} to {allowed.high:g}"
                fault = "" if allowed.holds(score) else outside
            found.append({"control": name, "score": score, **allowed.model_dump(), "fault": fault})
        return found

    @property
    def passed(self) -> bool:
        return not any(control["fault"] for control in self.controls)

    def failure(self, entry: Entry) -> StateError:
        faults = "; ".join(f"{c['control']} {c['fault']}" for c in self.controls if c["fault"])
        return StateError(
            f"The run failed its controls, and assigned nobody: {faults}.",
            f"It is recorded as ledger entry {entry.seq}. Repeat the run with every control.",
        )

    def record(self, transaction: Transaction, subjects: Mapping[int, str]) -> Entry:
        """Append the results of these subjects' rows, in this order, and then of the controls."""
        trial = self.pinned.confirm(transaction)
        trial.require_open()
        try:
            transaction.standing.require_locked(self.batch.version)
        except StateError as error:
            remedy = f"An approver can move {trial.name} to another with `concord trial amend`."
            raise StateError(error.cause, remedy) from None
        rows = [*subjects, *(row for row in self.control_rows.values() if row is not None)]
        return self.batch.take(np.array(rows, dtype=np.intp)).record(
            transaction,
            "run",
            self.pinned.trial.id,
            subjects=list(subjects.values()),
            controls=self.controls,
            passed=self.passed,
        )

    def outcome(self, row: int) -> dict[str, Any]:
        """Give the part of an assignment that follows from a sample's values."""
        terms, scored = self.pinned.terms, self.batch.scored
        score, percentile = numbers(np.array([scored.score[row], scored.percentile[row]]))
        return {
            "sample": self.batch.cohort.samples[row],
            "values": values_digest(self.batch.cohort.x[row]),
            "version": terms.version,
            "digest": terms.digest,
            "score": score,
            "percentile": percentile,
            "call": scored.call[row],
            "quality": scored.reason[row],
            "borderline": terms.is_borderline(score, percentile),
            "arm": terms.protocol.arms[scored.call[row]],
        }


def read_run(
    store: Store,
    scorers: Scorers,
    name: str,
    sources: Records | Sequence[Source],
    action: str,
    role: str,
) -> Run:
    """Score a run with the trial's version, outside the write lock. Nothing is recorded yet."""
    with store.reading() as transaction:
        transaction.require(action, role)
        pinned = Pinned.read(transaction, name)
        version = transaction.standing.versions[pinned.terms.version]
        scorer = scorers.load(transaction, version)
    cohort = read_given(sources, scorer)
    for sample in cohort.samples:
        check_id(sample)
    return Run(pinned, Batch.score(version, scorer, cohort))


def check_id(identifier: str) -> str:
    if not identifier.strip() or len(identifier) > LONGEST_ID or not identifier.isprintable():
        raise InputError(
            f"{identifier[:60]!r} cannot identify a subject or sample in a trial.",
            f"Use 1 to {LONGEST_ID} printable characters.",
        )
    if identifier.strip().lower() in MISSING or SPREADSHEET_DAMAGE.fullmatch(identifier.strip()):
        raise InputError(
            f"'{identifier}' is no id: it stands for a missing one, or a spreadsheet spoilt it.",
            "Give the real id, and keep its column as text.",
        )
    return identifier


def subjects_of(run: Run, source: Source | Mapping[str, str] | None) -> dict[int, str]:
    """Give the subject of each row that is no control: by default, its sample id."""
    samples = {row: run.batch.cohort.samples[row] for row in run.patient_rows}
    if source is None:
        return samples
    known = _read_subjects(source, {folded(sample) for sample in samples.values()})
    if lacking := [sample for sample in samples.values() if folded(sample) not in known]:
        raise InputError(
            f"No subject is given for the samples {some(lacking)}.",
            "List every sample that is not one of the protocol's controls.",
        )
    subjects = {row: check_id(known[folded(sample)]) for row, sample in samples.items()}
    last = {folded(subject): row for row, subject in subjects.items()}
    if twice := [subject for row, subject in subjects.items() if last[folded(subject)] != row]:
        raise InputError(
            f"The run has several samples of the subjects {some(twice)}.",
            "Give one sample for each subject.",
        )
    return subjects


def subject_pairs(source: Source | Mapping[str, str]) -> list[tuple[Any, Any]]:
    """Give each sample with its subject, as they are written."""
    if isinstance(source, Mapping):
        return list(source.items())
    cells = read_table(source)
    # The columns are never guessed by position: swapped, they would enrol the wrong ids.
    samples, subjects = (column(cells, name, label(source)) for name in ("sample", "subject"))
    return list(zip(samples, subjects, strict=True))


def _read_subjects(source: Source | Mapping[str, str], wanted: set[str]) -> dict[str, str]:
    known: dict[str, str] = {}
    for sample, subject in subject_pairs(source):
        key, name = folded(str(sample)), str(subject).strip()
        if pd.isna(sample) or pd.isna(subject) or key not in wanted:
            continue
        if folded(known.setdefault(key, name)) != folded(name):
            raise InputError(f"The sample {sample} is given two subjects.", "Keep the right one.")
    return known
