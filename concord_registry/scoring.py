"""Locked scoring: verify the version, score, and record before any result leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_contracts.errors import InputError, IntegrityError
from concord_contracts.progress import log
from concord_contracts.schemas import RESULTS
from concord_registry.canonical import canonical
from concord_registry.cohorts.expression import read_values
from concord_registry.cohorts.tables import Source
from concord_registry.plugins import Plugins
from concord_registry.signatures.path import Scored
from concord_registry.signatures.verification import Scorer
from concord_registry.store.ledger import Entry
from concord_registry.store.packing import pack_values
from concord_registry.store.rules import SCORING_ROLES
from concord_registry.store.store import Store, Transaction
from concord_registry.store.versions import Version

SHORTEST_DIGEST = 12


class Scorers:
    """Loads versions. The stored bytes are checked each time, the known answers once."""

    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins
        self._verified: dict[str, Scorer] = {}

    def load(self, transaction: Transaction, version: Version) -> Scorer:
        content = transaction.get(version.digest, f"The signature of {version.ref}")
        if version.digest not in self._verified:
            self._verified[version.digest] = Scorer(content, version.digest, self._plugins)
        return self._verified[version.digest]


@dataclass(frozen=True)
class Batch:
    """Samples that a version has scored, with the values that it read."""

    version: Version
    scorer: Scorer
    cohort: Cohort
    scored: Scored

    @classmethod
    def score(cls, version: Version, scorer: Scorer, cohort: Cohort) -> Batch:
        return cls(version, scorer, cohort, scorer.score(cohort.x))

    def take(self, rows: Positions) -> Batch:
        old = self.scored
        parts = {name: column[rows] for name, column in old.components.items()}
        scored = Scored(
            old.score[rows], old.percentile[rows], old.call[rows], old.reason[rows], parts
        )
        return Batch(self.version, self.scorer, self.cohort.take(rows), scored)

    def frame(self) -> pd.DataFrame:
        """Give the results, with the score's meaning and any warning in `attrs`."""
        scored, signature = self.scored, self.scorer.signature
        frame = pd.DataFrame(
            {
                "sample": self.cohort.samples,
                "score": scored.score,
                "percentile": scored.percentile,
                "call": scored.call,
                "reason": scored.reason,
                "signature": self.version.ref,
                "digest": self.version.digest,
                **{f"score_{name}": column for name, column in scored.components.items()},
            }
        )
        RESULTS.validate(frame, inplace=True)
        drift = self.scorer.drift(self.cohort.x, scored)
        frame.attrs = {
            "meaning": str(signature.meaning),
            "thresholds": str(signature.thresholds),
            "warnings": [drift] if drift else [],
        }
        return frame

    def record(
        self, transaction: Transaction, kind: str = "score", trial: str = "", **more: Any
    ) -> Entry:
        """Append the results with the values needed to replay them."""
        transaction.standing.require_locked(self.version)
        inputs, results = pack_values(self.cohort.x), pack_results(self.cohort.samples, self.scored)
        data = {
            "version": self.version.ref,
            "digest": self.version.digest,
            "samples": len(self.cohort.samples),
            "no_calls": int(np.isnan(self.scored.score).sum()),
            **more,
        }
        # The entry's objects are the results, then the inputs.
        return transaction.append(kind, data, [results, *inputs], trial)


def numbers(values: Floats) -> list[float | None]:
    """Give values for JSON, which has no NaN."""
    return [None if value != value else value for value in values.tolist()]


def pack_results(samples: pd.Index[str], scored: Scored) -> bytes:
    return canonical(
        {
            "sample": samples.tolist(),
            "score": numbers(scored.score),
            "percentile": numbers(scored.percentile),
            "call": scored.call.tolist(),
            "reason": scored.reason.tolist(),
            "components": {name: numbers(column) for name, column in scored.components.items()},
        }
    )


def several(expression: Source | Sequence[Source]) -> Sequence[Source]:
    if isinstance(expression, str) or not isinstance(expression, Sequence):
        return [expression]
    return expression


def score(
    store: Store, scorers: Scorers, ref: str, sources: Sequence[Source], expect: str | None = None
) -> pd.DataFrame:
    with store.recording_refusal("score", ref=ref):
        with store.reading() as transaction:
            transaction.require("score", *SCORING_ROLES)
            version = transaction.standing.resolve(ref, expect)
            check_expected(version, expect)
            transaction.standing.require_locked(version)
            scorer = scorers.load(transaction, version)
        batch = Batch.score(
            version, scorer, read_values(sources, scorer.reads, scorer.feature_reads)
        )
        results = batch.frame()
        with store.writing() as transaction:
            transaction.require("score", *SCORING_ROLES)
            results.attrs["entry"] = batch.record(transaction).seq
    for warning in results.attrs["warnings"]:
        log.warning(warning)
    return results


def check_expected(version: Version, expect: str | None) -> None:
    if expect is None:
        return
    if len(expect) < SHORTEST_DIGEST:
        raise InputError(
            f"'{expect}' is too short to pin a digest.",
            f"Give at least {SHORTEST_DIGEST} characters.",
        )
    if not version.digest.startswith(expect.lower()):
        raise IntegrityError(
            f"{version.ref} has the digest {version.digest}, not the expected {expect}.",
            "Check that this is the right store and version.",
        )
