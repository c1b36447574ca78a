"""A run is one laboratory batch: its subjects' samples, their ids, and the protocol's controls."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, StateError, listed, some
from concord_registry.cohorts.variables import ClinicalSource
from concord_registry.context import Context
from concord_registry.identity import LONGEST_ID, folded, plain_spaces
from concord_registry.ledger import kinds
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.objects import pack_pieces
from concord_registry.ledger.state import Trial
from concord_registry.readers.cells import MISSING
from concord_registry.readers.sources import Source, label
from concord_registry.readers.tables import column, read_table
from concord_registry.schemas import check_subjects
from concord_registry.scoring.batches import Batch, numbers
from concord_registry.scoring.requests import Records, masking, no_clinical, read_given
from concord_registry.signatures.drift import Hold, Profiles, profiles
from concord_registry.store.store import Transaction
from concord_registry.trials.assignments import values_digest
from concord_registry.trials.protocol import Terms

# An error such as #REF!, or a long number that lost its last digits.
SPREADSHEET_DAMAGE = re.compile(r"#[A-Z/0]+[!?]|\d([.,]\d+)?[Ee]\+\d+")


def check_id(identifier: str) -> str:
    """Give an id with plain spaces, or raise `InputError` if it can identify nobody."""
    identifier = plain_spaces(identifier)
    if hidden := [c for c in identifier if not c.isprintable()]:
        name = unicodedata.name(hidden[0], "control character").lower()
        raise InputError(
            f"{identifier[:60]!r} cannot identify a subject or sample, as it holds an invisible "
            f"character: U+{ord(hidden[0]):04X}, {name}.",
            "Type the id again, without pasting it.",
        )
    if not identifier.strip() or len(identifier) > LONGEST_ID:
        raise InputError(
            f"{identifier[:60]!r} cannot identify a subject or sample in a trial.",
            f"Use 1 to {LONGEST_ID} characters.",
        )
    if identifier.strip().lower() in MISSING or SPREADSHEET_DAMAGE.fullmatch(identifier.strip()):
        raise InputError(
            f"'{identifier}' is no id: it stands for a missing one, or a spreadsheet spoilt it.",
            "Give the real id, and keep its column as text.",
        )
    return identifier


def subjects_of(
    samples: Mapping[int, str], source: Source | Mapping[str, str] | None, context: Context
) -> dict[int, str]:
    """Give the subject of each row's sample: by default, the sample's own id."""
    if source is None:
        return {row: check_id(sample) for row, sample in samples.items()}
    known = _read_subjects(source, {folded(sample) for sample in samples.values()}, context)
    if lacking := [sample for sample in samples.values() if folded(sample) not in known]:
        raise InputError(
            f"No subject is given for the samples {some(lacking)}.",
            "List every sample that is not one of the protocol's controls.",
        )
    subjects = {row: check_id(known[folded(sample)]) for row, sample in samples.items()}
    check_subjects(samples.values(), subjects.values())
    return subjects


def subject_pairs(source: Source | Mapping[str, str], context: Context) -> list[tuple[Any, Any]]:
    """Give each sample with its subject, as they are written."""
    if isinstance(source, Mapping):
        return list(source.items())
    # A file of values may have been given in its place.
    with masking(context.store.actor):
        cells = read_table(source, readers=context.readers)
        # The columns are never guessed by position: swapped, they would enrol the wrong ids.
        samples, subjects = (column(cells, name, label(source)) for name in ("sample", "subject"))
    return list(zip(samples, subjects, strict=True))


def _read_subjects(
    source: Source | Mapping[str, str], wanted: set[str], context: Context
) -> dict[str, str]:
    known: dict[str, str] = {}
    for sample, subject in subject_pairs(source, context):
        key, name = folded(str(sample)), str(subject).strip()
        if pd.isna(sample) or pd.isna(subject) or key not in wanted:
            continue
        if folded(known.setdefault(key, name)) != folded(name):
            raise InputError(f"The sample {sample} is given two subjects.", "Keep the right one.")
    return known


@dataclass(frozen=True)
class TrialSnapshot:
    """A trial as it stood when a command began."""

    trial: Trial
    terms: Terms

    @classmethod
    def read(cls, transaction: Transaction, name: str) -> TrialSnapshot:
        trial = transaction.state.trial(name)
        return cls(trial, Terms.of(trial.terms[-1]))

    def confirm(self, transaction: Transaction) -> Trial:
        """Give the trial as it is now, which must still have these terms."""
        trial = transaction.state.trials[self.trial.id]
        if len(trial.terms) != len(self.trial.terms):
            raise StateError(f"{trial.name} was amended a moment ago.", "Run the command again.")
        return trial


@dataclass(frozen=True)
class Run:
    """A scored run. `notes` are the warnings that reading its files gave."""

    snapshot: TrialSnapshot
    batch: Batch
    notes: Sequence[str] = ()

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
        return {name: self.rows.get(folded(name)) for name in self.snapshot.terms.protocol.controls}

    @cached_property
    def former_controls(self) -> list[int]:
        """A laboratory may go on running a control that an amendment dropped. It is no subject."""
        names = {folded(c) for each in self.snapshot.trial.terms for c in each.protocol.controls}
        rows = {self.rows[name] for name in names if name in self.rows}
        return sorted(rows.difference(self.control_rows.values()))

    @property
    def warnings(self) -> list[str]:
        former = list(self.batch.cohort.samples[self.former_controls])
        left_out = f"Left out, as controls of an earlier protocol: {listed(former)}."
        return [*self.notes, *([left_out] if former else [])]

    @cached_property
    def profiles(self) -> Profiles:
        return profiles(self.batch.scorer, self.batch.cohort.x, self.batch.scored)

    @property
    def patient_rows(self) -> list[int]:
        controls = {*self.control_rows.values(), *self.former_controls}
        return [row for row in self.rows.values() if row not in controls]

    @cached_property
    def controls(self) -> list[kinds.ControlResult]:
        """Each control's score against its range. One that is absent or a no-call fails."""
        found, scored = [], self.batch.scored
        for name, allowed in self.snapshot.terms.protocol.controls.items():
            row = self.control_rows[name]
            score = None if row is None else numbers(scored.score[[row]])[0]
            if row is None:
                fault = "is absent"
            elif score is None:
                fault = f"is a no-call: {scored.reason[row]}"
            elif allowed.call not in (None, scored.call[row]):
                fault = f"is called {scored.call[row]}, not {allowed.call}"
            else:
                outside = f"scored {score:.6g}, outside {allowed.low:g} to {allowed.high:g}"
                fault = "" if allowed.holds(score) else outside
            found.append(kinds.ControlResult(name, score, allowed.low, allowed.high, fault))
        return found

    @property
    def passed(self) -> bool:
        return not any(control.fault for control in self.controls)

    def failure(self, entry: Entry) -> StateError:
        faults = "; ".join(f"{c.control} {c.fault}" for c in self.controls if c.fault)
        return StateError(
            f"The run failed its controls, and assigned nobody: {faults}.",
            f"It is recorded as ledger entry {entry.seq}. Repeat the run with every control.",
        )

    def confirm(self, transaction: Transaction) -> None:
        """Raise `StateError` unless the trial can still assign subjects from this run."""
        trial = self.snapshot.confirm(transaction)
        trial.require_open()
        try:
            transaction.state.require_locked(self.batch.version)
        except StateError as error:
            remedy = f"An approver can move {trial.name} to another with `concord trial amend`."
            raise StateError(error.cause, remedy) from None

    def record(
        self, transaction: Transaction, subjects: Mapping[int, str], holds: Sequence[Hold] = ()
    ) -> Entry:
        """Append the results of these subjects' rows, in this order, and then of the controls."""
        self.confirm(transaction)
        rows = [*subjects, *(row for row in self.control_rows.values() if row is not None)]
        profile_rows = [row.tobytes() for row in self.profiles[list(subjects)].astype("<f2")]
        return self.batch.take(np.array(rows, dtype=np.intp)).record(
            transaction,
            kinds.Run,
            self.snapshot.trial.id,
            subjects=list(subjects.values()),
            controls=self.controls,
            passed=self.passed,
            holds=list(dict.fromkeys(hold.cause for hold in holds)),
            warnings=self.warnings,
            hold_texts=[(hold.cause, hold.text) for hold in holds],
            pooled=max((hold.pooled for hold in holds), default=0),
            profiles=transaction.put(pack_pieces(profile_rows)),
        )

    def outcome(self, row: int) -> dict[str, Any]:
        """Give the part of an assignment that follows from a sample's values."""
        terms, scored = self.snapshot.terms, self.batch.scored
        score, percentile = numbers(np.array([scored.score[row], scored.percentile[row]]))
        named = [column[row] for column in scored.components.values()]
        return {
            "sample": self.batch.cohort.samples[row],
            "values": values_digest(self.batch.cohort.x[row]),
            "version": terms.version,
            "digest": terms.digest,
            "score": score,
            "percentile": percentile,
            "call": scored.call[row],
            "quality": scored.reason[row],
            "borderline": terms.is_borderline(score, percentile, named),
            "arm": terms.protocol.arms[scored.call[row]],
        }


def read_run(
    context: Context,
    name: str,
    sources: Records | Sequence[Source],
    action: str,
    role: str,
    most: int | None = None,
    clinical: ClinicalSource | None = None,
) -> Run:
    """Score a run with the trial's version, outside the write lock. Nothing is recorded yet."""
    with context.store.reading() as transaction:
        transaction.require(action, role)
        snapshot = TrialSnapshot.read(transaction, name)
        version = transaction.state.versions[snapshot.terms.version]
        scorer = context.scorers.load(transaction, version)
    if scorer.variables and clinical is None:
        # A no-call has an arm, so a forgotten table must not give everyone one.
        raise InputError(*no_clinical(scorer))
    cohort = read_given(context.store.actor, sources, scorer, context.readers, most, clinical)
    for sample in cohort.samples:
        check_id(sample)
    return Run(snapshot, Batch.score(version, scorer, cohort), cohort.notes)
