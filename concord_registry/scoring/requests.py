"""What a caller asks to have scored, and how its values are read."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, withholding
from concord_contracts.progress import log
from concord_registry.cohorts.expression import read_records, read_values
from concord_registry.cohorts.sources import Source
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import Actor

Records: TypeAlias = Mapping[str, Mapping[str, float | None]]
"""By sample, each feature's value. None is a blank."""

UNNAMED = "unnamed upload"
"""The folder of an upload that came without one. A lone sample may be named after its folder."""

_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


@dataclass(frozen=True)
class Request:
    """`most` limits its samples. A `remote` one is told the readers' notes, and never a value."""

    actor: Actor
    ref: str
    values: Records | Sequence[Source]
    expect: str | None = None
    most: int | None = None
    remote: bool = False

    def read(self, scorer: Scorer) -> tuple[Cohort, list[str]]:
        if not self.remote:
            return read_given(self.values, scorer, self.most), []
        with diverting_log() as notes, withholding(scorer.reads):
            cohort = read_given(self.values, scorer, self.most)
        if not isinstance(self.values, Mapping) and UNNAMED in cohort.samples:
            raise InputError(
                "A file holds one sample, and neither its content nor its name says which.",
                "Name the file after its sample.",
            )
        return cohort, notes


def read_given(
    values: Records | Sequence[Source], scorer: Scorer, most: int | None = None
) -> Cohort:
    if isinstance(values, Mapping):
        return read_records(values, scorer, most=most)
    return read_values(values, scorer, most=most)


@contextmanager
def diverting_log() -> Iterator[list[str]]:
    """Collect the block's messages for its caller: they name samples, so no server may log them."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (notes := _notes.get()) is not None:
        notes.append(record.getMessage())
    return notes is None


log.addFilter(_divert)
