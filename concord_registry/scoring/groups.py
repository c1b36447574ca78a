"""Scores any number of requests with one validation a version, and one commit.

Each request gets the answer, or the refusal, that it would have got alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort
from concord_contracts.errors import ConcordError, StoreError
from concord_contracts.progress import log
from concord_registry.context import Context
from concord_registry.ledger.rules import SCORING_ROLES
from concord_registry.ledger.state import TokenError
from concord_registry.ledger.versions import Version
from concord_registry.readers import Readers
from concord_registry.scoring.answers import Answer, recorded
from concord_registry.scoring.batches import Batch, check_expected
from concord_registry.scoring.requests import Request
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import AnsweredError, ReusedKeyError, Store, Transaction

GROUP_CELLS = 1 << 22


@dataclass
class _Job:
    """A request on its way. Each step fills in more, until there is an `outcome`."""

    request: Request
    outcome: Answer | Exception | None = None
    version: Version = field(init=False)
    scorer: Scorer = field(init=False)
    cohort: Cohort = field(init=False)
    notes: list[str] = field(init=False)
    batch: Batch = field(init=False)


def score_one(context: Context, request: Request) -> Answer:
    """Score a single request. Its refusal is raised, and its warnings are logged."""
    (outcome,) = score_together(context, [request])
    if isinstance(outcome, Exception):
        raise outcome
    for warning in outcome.warnings:
        log.warning(warning)
    return outcome


def score_together(context: Context, requests: Sequence[Request]) -> list[Answer | Exception]:
    """Give each request's outcome, once all are durable. A failing store raises for them all."""
    jobs = [_Job(request) for request in requests]
    with context.store.reading() as transaction:
        load = cache(lambda ref: context.scorers.load(transaction, transaction.state.versions[ref]))
        transaction.look_up(request.actor for request in requests)
        _each(jobs, lambda job: _admit(transaction, job, load))
    readers = context.readers
    _each(jobs, lambda job: _read(job, readers))
    for alike in _by_version(job for job in jobs if job.outcome is None):
        _score(alike)
    if any(job.outcome is None for job in jobs):
        _commit(context.store, jobs)
    elif any(map(_refusal, jobs)):
        # The caller needs the refusal more than the news that it could not be recorded.
        with suppress(ConcordError):
            _commit(context.store, jobs)
    return [job.outcome for job in jobs if job.outcome is not None]


def _each(jobs: Iterable[_Job], step: Callable[[_Job], Any]) -> None:
    """Take the unfinished jobs a step on. A refusal ends only its own job."""
    for job in jobs:
        if job.outcome is None:
            try:
                step(job)
            except StoreError:
                raise
            except ConcordError as error:
                job.outcome = error


def _admit(transaction: Transaction, job: _Job, load: Callable[[str], Scorer]) -> None:
    request, state = job.request, transaction.state
    transaction.actor = request.actor
    transaction.require("score", *SCORING_ROLES)
    if first := transaction.answered():
        # A retry gets its first answer, whatever has happened to the version since.
        job.version = state.versions[first.data["version"]]
        if request.ref not in (job.version.ref, job.version.name):
            raise ReusedKeyError(first)
    else:
        job.version = state.resolve(request.ref, request.expect)
    check_expected(job.version, request.expect)
    if not first:
        state.require_locked(job.version)
    job.scorer = load(job.version.ref)


def _read(job: _Job, readers: Readers) -> None:
    try:
        job.cohort, job.notes = job.request.read(job.scorer, readers)
    except Exception as error:
        job.outcome = error


def _by_version(jobs: Iterable[_Job]) -> list[list[_Job]]:
    """A large request goes alone, as it gains nothing from being copied into a group."""
    found: dict[object, list[_Job]] = {}
    for job in jobs:
        key = job.version.ref if job.cohort.x.size < GROUP_CELLS else id(job)
        found.setdefault(key, []).append(job)
    return list(found.values())


def _score(jobs: Sequence[_Job]) -> None:
    first = jobs[0]
    try:
        whole = Batch.score(first.version, first.scorer, _joined([job.cohort for job in jobs]))
        whole.check()
        ends = np.cumsum([len(job.cohort.x) for job in jobs]).tolist()
        for job, end in zip(jobs, ends, strict=True):
            scored = whole.scored.take(slice(end - len(job.cohort.x), end))
            job.batch = Batch(job.version, job.scorer, job.cohort, scored)
        drifts = [job.batch.drift() for job in jobs]
    except Exception as error:
        if len(jobs) == 1:
            first.outcome = error
        else:
            for job in jobs:
                _score([job])
        return
    for job, drift in zip(jobs, drifts, strict=True):
        job.notes += drift


def _joined(cohorts: Sequence[Cohort]) -> Cohort:
    if len(cohorts) == 1:
        return cohorts[0]
    samples = pd.Index(np.concatenate([cohort.samples.array for cohort in cohorts]), dtype=object)
    return Cohort(samples, cohorts[0].features, np.concatenate([cohort.x for cohort in cohorts]))


def _commit(store: Store, jobs: Sequence[_Job]) -> None:
    with store.writing() as transaction:
        transaction.look_up(job.request.actor for job in jobs)
        _each(jobs, lambda job: _record(transaction, job))
        for job in jobs:
            if refusal := _refusal(job):
                transaction.actor = job.request.actor
                transaction.append_refusal("score", {"ref": job.request.ref}, refusal)


def _refusal(job: _Job) -> ConcordError | None:
    """Give a refusal that the ledger records. A bad token leaves no entry."""
    error = job.outcome
    return error if isinstance(error, ConcordError) and not isinstance(error, TokenError) else None


def _record(transaction: Transaction, job: _Job) -> None:
    transaction.actor = job.request.actor
    transaction.require("score", *SCORING_ROLES)
    signature, samples = job.scorer.signature, job.cohort.samples
    try:
        entry = job.batch.record(transaction, warnings=job.notes)
    except AnsweredError as repeat:
        answer = recorded(transaction, repeat.entry, signature)
        if not answer.samples.equals(samples):
            raise ReusedKeyError(repeat.entry) from None
        job.outcome = answer
    else:
        job.outcome = Answer(entry, job.version, signature, samples, job.batch.scored, job.notes)
