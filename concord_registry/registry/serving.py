"""What the service needs: acting for a token's holder, and calls that a network may repeat."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import pandas as pd

from concord_contracts.errors import (
    InputError,
    IntegrityError,
    NotFoundError,
    StateError,
    withholding,
)
from concord_contracts.progress import quietly
from concord_registry.access import people
from concord_registry.audit.checkpoints import REMEDY, Checkpoint, Checkpoints
from concord_registry.audit.verification import Verification, check_records, verify
from concord_registry.canonical import canonical, digest_of
from concord_registry.identity import folded
from concord_registry.ledger.state import Person
from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base
from concord_registry.scoring.requests import Records, Request
from concord_registry.store.entries import read_numbered
from concord_registry.store.store import Actor, AnsweredError
from concord_registry.trials import assign as assigning
from concord_registry.trials.assignments import COLUMNS, look_up, table
from concord_registry.trials.holds import held_error, recorded_holds
from concord_registry.trials.runs import subject_pairs

LONGEST_KEY = 255


class Serving(Base):
    def prepare_service(self) -> people.Token | None:
        """Make the store if there is none. Give its owner a token, if they are due one."""
        if not self._store.records.exists():
            self._store.create()
        return people.welcome(self._store)

    def ready(self) -> None:
        """Raise unless the ledger can be read, and its head is sound."""
        self._store.state()

    def as_token(self, secret: str) -> Self:
        """Give this registry as a token's holder uses it. Each call checks the token afresh."""
        view = copy.copy(self)
        store = self._store.acting(Actor(people.token_key(secret)))
        view._context = replace(self._context, store=store)
        return view

    def bearer(self, *, fresh: bool = True) -> Person:
        """Give the token's person. Unless `fresh`, go by what was last read, which takes no I/O."""
        state = self._store.state() if fresh else self._store.known
        return state.bearer(self._store.actor.key)

    def request(
        self,
        ref: str,
        values: Records | Sequence[Source],
        *,
        expect: str | None = None,
        key: str | None = None,
        most: int | None = None,
    ) -> Request:
        """Make a request of the token's holder for `score_many`.

        Under an idempotency `key` it is recorded once, and a retry gets the first answer.
        """
        return Request(self._actor(key), ref, values, expect, most, remote=True)

    def assign_request(
        self,
        trial: str,
        values: Records | Sequence[Source],
        subjects: Source | Mapping[str, str] | None = None,
        *,
        key: str | None = None,
        most: int | None = None,
    ) -> pd.DataFrame:
        """Do as `trial_assign` does. Under a `key`, not even a failed run is recorded twice."""
        store = self._store.acting(self._actor(key))
        with store.recording_refusal("assign", trial=trial):
            with store.reading() as transaction:
                transaction.require("assign", "operator")
                version = transaction.state.versions[transaction.state.trial(trial).ref]
                scorer = self._context.scorers.load(transaction, version)
            # Whatever scoring would refuse is refused here, in the same guarded words.
            _, notes = self.request(version.ref, values, most=most).read(
                scorer, self._context.readers
            )
            if subjects is not None:
                # Values may have been attached in its place.
                with quietly(), withholding(()):
                    subject_pairs(subjects, self._context.readers)
        try:
            with quietly():
                results = assigning.assign(
                    replace(self._context, store=store), trial, values, subjects, notes
                )
        except AnsweredError as repeat:
            if not repeat.entry.data["passed"]:
                raise StateError(
                    "The run failed its controls, and assigned nobody.",
                    f"It is recorded as ledger entry {repeat.entry.seq}. Repeat the run.",
                ) from None
            if repeat.entry.data.get("holds"):
                with store.reading() as transaction:
                    holds = recorded_holds(transaction, repeat.entry)
                raise held_error(trial, repeat.entry, holds) from None
            results = pd.DataFrame(columns=COLUMNS)
            results.attrs = {"new": 0, "warnings": notes}
        return results

    def trial_subject(self, trial: str, subject: str) -> pd.DataFrame:
        """Give a subject's assignments in order, with the digest of their input `values`.

        The last one stands.
        """
        with self._store.reading() as transaction:
            transaction.require("look up a subject", "operator", "auditor")
            found = transaction.state.trial(trial)
            history = look_up(transaction, found, [subject]).get(folded(subject))
        if not history:
            raise NotFoundError(f"{trial} has no subject '{subject}'.", "Check the id.")
        return table(history, found).assign(values=[entry.data["values"] for entry in history])

    def ledger_checkpoint(self) -> Checkpoint:
        """Verify the records and give their head, unsigned, for `ledger_check` to hold them to."""
        with self._store.reading() as transaction:
            transaction.require("take a checkpoint", "auditor")
        chain, _ = check_records(self._store.records, Checkpoints(()))
        return Checkpoint.of(chain, self._store.actor.key, "take a checkpoint")

    def ledger_check(self, pinned: tuple[int, str] | None = None) -> Verification:
        """As an auditor, do as `audit_verify` does. An entry may be `pinned` to its hash."""
        self._context.require("verify the ledger", "auditor")
        found = verify(self._store)
        if pinned:
            seq, expected = pinned
            with self._store.reading() as transaction:
                entries = read_numbered(transaction.connection, [seq])
                if not 0 < seq <= found.entries or next(entries).hash != expected:
                    raise IntegrityError(
                        f"Ledger entry {seq} is missing, or not the one that the checkpoint pins.",
                        REMEDY,
                    )
        return found

    def _actor(self, key: str | None) -> Actor:
        actor = self._store.actor
        if key is None:
            return actor
        if not 0 < len(key) <= LONGEST_KEY:
            raise InputError(
                f"An idempotency key has 1 to {LONGEST_KEY} characters.", "Use a UUID."
            )
        # Keys are a person's own, and outlast their token.
        name = (self._store.known.people.get(actor.key) or self.bearer()).name
        return Actor(actor.key, request=digest_of(canonical([name, key])))
