"""A trial's runs so far: which were held, which were accepted, and their samples' profiles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from concord_contracts.errors import NotFoundError, StateError
from concord_registry.identity import folded
from concord_registry.ledger.entry import Entry, from_canonical
from concord_registry.ledger.state import Trial
from concord_registry.scoring.batches import Batch
from concord_registry.signatures.drift import Hold, Profiles, profiles
from concord_registry.signatures.verification import Scorer
from concord_registry.store.attachments import attachment
from concord_registry.store.entries import read_checked
from concord_registry.store.store import Transaction
from concord_registry.trials.runs import Run


class Accepted(NamedTuple):
    """A run that assigned these `subjects`, at once or by a `release`."""

    run: Entry
    subjects: list[str]
    release: Entry | None = None


@dataclass(frozen=True)
class Specimens:
    """The samples that one version assigned, in order: each one's profile, subject and run.

    Drift is judged from row `start` on. The first `released` of those rows are a released drift.
    """

    profiles: Profiles
    subjects: list[str]
    runs: list[int]
    start: int
    released: int


def recorded_holds(transaction: Transaction, run: Entry) -> list[Hold]:
    """Give the causes for which a run was held. There are none if it was not."""
    digest = attachment(run, "holds")
    found = from_canonical(transaction.get(digest, "The causes of a hold")) if digest else []
    return [Hold(**hold) for hold in found]


class Runs:
    """One reading of a trial's runs and releases."""

    def __init__(self, transaction: Transaction, trial: Trial) -> None:
        self.transaction, self.trial = transaction, trial
        self.accepted: list[Accepted] = []
        self._held: dict[int, Entry] = {}
        self._specimens: dict[str, Specimens] = {}
        for entry in read_checked(transaction.connection, ("run", "release"), trial.id):
            data = entry.data
            if entry.kind == "release":
                if (run := self._held.pop(data["run"], None)) is None:
                    raise entry.fault("releases a run that is missing")
                self.accepted.append(Accepted(run, data["subjects"], entry))
            elif data.get("holds"):
                self._held[entry.seq] = entry
            elif data["passed"] and data["subjects"]:
                self.accepted.append(Accepted(entry, data["subjects"]))

    def releasable(self, seq: int) -> Entry:
        """Give the held run in this ledger entry, or raise an error that says why there is none."""
        name = self.trial.name
        if any(each.release and each.run.seq == seq for each in self.accepted):
            raise StateError(
                f"The run of entry {seq} is released already.", "There is nothing to do."
            )
        if seq not in self._held:
            raise NotFoundError(
                f"Ledger entry {seq} is no held run of {name}.",
                f"See `concord trial status {name} --table holds`. A run that failed its controls "
                "cannot be released.",
            )
        if self.trial.is_amended_since(seq):
            raise StateError(
                f"{name} was amended after the run of entry {seq} was held.",
                "Have the run sent again, under the new terms.",
            )
        return self._held[seq]

    def held_before(
        self, run: Run, subjects: Mapping[int, str], holds: Sequence[Hold]
    ) -> Entry | None:
        """Give the entry of this very run, if it is held already for the same causes."""
        rows, cohort = list(subjects), run.batch.cohort
        for entry in reversed(self._held.values()):
            if (
                entry.data["subjects"] == list(subjects.values())
                and not self.trial.is_amended_since(entry.seq)
                and recorded_holds(self.transaction, entry) == holds
            ):
                then = Batch.recorded(self.transaction, entry, run.batch.scorer).cohort
                if then.samples[: len(rows)].equals(cohort.samples[rows]) and np.array_equal(
                    then.x[: len(rows)], cohort.x[rows], equal_nan=True
                ):
                    return entry
        return None

    def holding(self, subjects: Iterable[str], causes: Set[str]) -> list[Entry]:
        """Give the runs with any of these subjects that are held for any of these causes.

        A drift no longer counts once a later release has moved the baseline.
        """
        wanted = set(map(folded, subjects))
        releases = [each.release for each in self.accepted if each.release]
        moved = max((e.seq for e in releases if "drift" in e.data["holds"]), default=0)
        return [
            entry
            for entry in self._held.values()
            if (causes - {"drift"} if entry.seq < moved else causes) & set(entry.data["holds"])
            and not self.trial.is_amended_since(entry.seq)
            and not wanted.isdisjoint(map(folded, entry.data["subjects"]))
        ]

    def specimens(self, batch: Batch, width: int) -> Specimens:
        """Give the samples that the batch's version assigned, whose profiles have this width."""
        ref = batch.version.ref
        if ref not in self._specimens:
            own = [each for each in self.accepted if each.run.data["version"] == ref]
            self._specimens[ref] = self._gather(own, batch.scorer, width)
        return self._specimens[ref]

    def _gather(self, accepted: Sequence[Accepted], scorer: Scorer, width: int) -> Specimens:
        digests = [attachment(each.run, "profiles") for each in accepted]
        stored = self.transaction.get_many(filter(None, digests), "A run's profiles")
        parts: list[Profiles] = [np.empty((0, width), np.float16)]
        subjects: list[str] = []
        runs: list[int] = []
        start = released = 0
        for (run, assigned, release), digest in zip(accepted, digests, strict=True):
            if digest:
                found = np.frombuffer(stored[digest], "<f2").reshape(-1, width)
            else:
                # Concord 0.1.0 stored no profiles. It held no run either, so these are not pooled.
                batch = Batch.recorded(self.transaction, run, scorer)
                found = profiles(scorer, batch.cohort.x, batch.scored)[: len(assigned)]
                start = len(subjects) + len(assigned)
            if release:
                found = found[np.isin(run.data["subjects"], assigned)]
                for hold in recorded_holds(self.transaction, run):
                    if hold.cause == "drift":
                        start = max(len(subjects) - hold.pooled, 0)
                        released = len(subjects) + len(assigned) - start
            parts.append(found)
            subjects += assigned
            runs += [run.seq] * len(assigned)
        return Specimens(np.concatenate(parts), subjects, runs, start, released)
