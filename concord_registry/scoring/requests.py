"""What a caller asks to have scored, and how its values are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, withholding
from concord_registry.cohorts.expression import read_records, read_values
from concord_registry.readers import Readers
from concord_registry.readers.sources import Source
from concord_registry.scoring.batches import several
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import Actor

Records: TypeAlias = Mapping[str, Mapping[str, float | None]]
"""By sample, each feature's value. None is a blank."""

UNNAMED = "unnamed upload"
"""The folder of an upload that came without one. A lone sample may be named after its folder."""


@dataclass(frozen=True)
class Request:
    """`most` limits its samples. A token is never told a value, in an error or a note."""

    actor: Actor
    ref: str
    values: Records | Sequence[Source]
    expect: str | None = None
    most: int | None = None

    def read(self, scorer: Scorer, readers: Readers) -> tuple[Cohort, list[str]]:
        if not self.actor.is_token:
            cohort = read_given(self.values, scorer, readers, self.most)
            return cohort, list(cohort.notes)
        with withholding(scorer.reads):
            cohort = read_given(self.values, scorer, readers, self.most)
        if not isinstance(self.values, Mapping) and UNNAMED in cohort.samples:
            raise InputError(
                "A file holds one sample, and neither its content nor its name says which.",
                "Name the file after its sample.",
            )
        return cohort, list(cohort.notes)


def as_values(expression: Source | Sequence[Source] | Records) -> Records | Sequence[Source]:
    return expression if isinstance(expression, Mapping) else several(expression)


def read_given(
    values: Records | Sequence[Source], scorer: Scorer, readers: Readers, most: int | None = None
) -> Cohort:
    """Read a caller's values for a signature. The caller records and shows the cohort's `notes`."""
    if isinstance(values, Mapping):
        cohort = read_records(values, scorer, most=most)
    else:
        cohort = read_values(values, scorer, most=most, readers=readers)
    scorer.require_sentinels(cohort)
    return cohort
