"""A batch of scored samples, and how its values and results are stored in the ledger."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_contracts.errors import InputError, IntegrityError
from concord_registry.canonical import canonical
from concord_registry.ledger.entry import Entry, from_canonical
from concord_registry.ledger.versions import Version
from concord_registry.schemas import RESULTS, SCORED, check_values
from concord_registry.signatures.document import Signature
from concord_registry.signatures.drift import drift
from concord_registry.signatures.path import Scored
from concord_registry.signatures.verification import Scorer
from concord_registry.store.arrays import pack_values, unpack_values
from concord_registry.store.attachments import attachment
from concord_registry.store.attachments import inputs as input_digests
from concord_registry.store.store import Actor, Transaction

SHORTEST_DIGEST = 12


class OtherDigestError(IntegrityError):
    """The version is intact, and is not the one that the caller expected."""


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

    @classmethod
    def recorded(cls, transaction: Transaction, entry: Entry, scorer: Scorer) -> Batch:
        """Give the batch that an entry recorded. `scorer` is that of the entry's version."""
        objects = entry.content["objects"]
        samples, scored = unpack_results(transaction.get(objects[0], "A result"))
        parts = [transaction.get(d, "An input") for d in input_digests(entry.data, objects)]
        cohort = Cohort(samples, scorer.reads, unpack_values(parts, len(scorer.reads)))
        return cls(transaction.state.versions[entry.data["version"]], scorer, cohort, scored)

    def take(self, rows: Positions) -> Batch:
        return Batch(self.version, self.scorer, self.cohort.take(rows), self.scored.take(rows))

    def drift(self) -> list[str]:
        """Give a warning if the batch as a whole is unlike the reference."""
        warning = drift(self.scorer, self.cohort.x, self.scored)
        return [warning] if warning else []

    def check(self) -> pd.DataFrame:
        """Check the input values and the results against their schemas."""
        check_values(self.cohort.x, "The request")
        frame = pd.DataFrame(result_columns(self.version, self.cohort.samples, self.scored))
        SCORED.validate(frame, inplace=True)
        return frame

    def frame(self) -> pd.DataFrame:
        """Give the results, with the score's meaning and any warning in `attrs`."""
        frame = RESULTS.validate(self.check())
        frame.attrs = about(self.scorer.signature, self.drift())
        return frame

    def record(
        self,
        transaction: Transaction,
        kind: str = "score",
        trial: str = "",
        warnings: Sequence[str] = (),
        attachments: Mapping[str, bytes] | None = None,
        actor: Actor | None = None,
        **more: Any,
    ) -> Entry:
        """Append the results, the values that replay them, how files were read, and warnings."""
        actor = actor or transaction.actor
        # A retry is not recorded again, so its version need not still be locked.
        if not transaction.answered(actor):
            transaction.state.require_locked(self.version)
        inputs, results = pack_values(self.cohort.x), pack_results(self.cohort.samples, self.scored)
        data = {
            "version": self.version.ref,
            "digest": self.version.digest,
            "samples": len(self.cohort.samples),
            "no_calls": int(np.isnan(self.scored.score).sum()),
            **more,
        }
        if readings := self.cohort.readings:
            data["files"] = [{k: v for k, v in asdict(each).items() if v} for each in readings]
        attached = dict(attachments or {})
        if warnings:
            attached["warnings"] = canonical(list(warnings))
        if attached:
            data["attachments"] = list(attached)
        return transaction.append(
            kind, data, [results, *inputs, *attached.values()], trial, actor=actor
        )


def recorded_warnings(transaction: Transaction, entry: Entry) -> list[str]:
    """Give the warnings of a scoring or run. Concord 0.1.0 kept them in the entry's body."""
    if digest := attachment(entry, "warnings"):
        return list(from_canonical(transaction.get(digest, "A result's warnings")))
    return list(entry.data.get("warnings", ()))


def result_columns(version: Version, samples: pd.Index[str], scored: Scored) -> dict[str, Any]:
    return {
        "sample": samples,
        "score": scored.score,
        "percentile": scored.percentile,
        "call": scored.call,
        "reason": scored.reason,
        "signature": np.full(len(samples), version.ref, dtype=object),
        "digest": np.full(len(samples), version.digest, dtype=object),
        **{f"score_{name}": column for name, column in scored.components.items()},
    }


def about(signature: Signature, warnings: Sequence[str]) -> dict[Any, Any]:
    return {
        "meaning": str(signature.meaning),
        "thresholds": str(signature.thresholds),
        "warnings": list(warnings),
    }


def numbers(values: Floats) -> list[float | None]:
    """Give values for JSON, which has no NaN."""
    return [None if value != value else value for value in values.tolist()]


def pack_results(samples: pd.Index[str], scored: Scored) -> bytes:
    """Give the object that holds an entry's results. This is a stored format."""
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


def unpack_results(content: bytes) -> tuple[pd.Index[str], Scored]:
    stored = from_canonical(content)
    score, percentile = (np.array(stored[name], dtype=float) for name in ("score", "percentile"))
    call, reason = (np.array(stored[name], dtype=object) for name in ("call", "reason"))
    parts = {name: np.array(column, dtype=float) for name, column in stored["components"].items()}
    return pd.Index(stored["sample"], dtype=object), Scored(score, percentile, call, reason, parts)


def check_expected(version: Version, expect: str | None) -> None:
    """Raise `OtherDigestError` unless the version's digest starts with `expect`, if given."""
    if expect is None:
        return
    if len(expect) < SHORTEST_DIGEST:
        raise InputError(
            f"'{expect}' is too short to pin a digest.",
            f"Give at least {SHORTEST_DIGEST} characters.",
        )
    if not version.digest.startswith(expect.lower()):
        raise OtherDigestError(
            f"{version.ref} has the digest {version.digest}, not the expected {expect}.",
            "Check that this is the right store and version.",
        )
