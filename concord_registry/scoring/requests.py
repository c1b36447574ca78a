"""What a caller asks to have scored, and how its values are read."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, TooLargeError
from concord_contracts.progress import log
from concord_registry.cohorts.expression import open_matrix, read_records, read_values
from concord_registry.cohorts.ids import matcher
from concord_registry.cohorts.layout import Expected
from concord_registry.cohorts.sources import Source, reading
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import Actor

Records: TypeAlias = Mapping[str, Mapping[str, float | None]]
"""By sample, each feature's value. None is a blank."""

UNNAMED = "unnamed upload"
"""The folder of an upload that came without one. A lone sample may be named after its folder."""

# How a reader's refusal may quote cells: a fraction, a cell in quotes, a row taken for a header,
# or a library's own message.
_CELLS = re.compile(
    r"(?<![\w.])\d+[.,]\d+([eE][-+]?\d+)?"
    r"|(?<= ')[^']*\d[^']*(?=')"
    r"|(?<=its first row is ).*(?=\.$)"
    r"|(?<=truncated or damaged: ).*(?=\.$)",
    re.DOTALL,
)
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


@dataclass(frozen=True)
class Request:
    """`most` limits its samples. The readers' notes on a `remote` one go into its answer."""

    actor: Actor
    ref: str
    values: Records | Sequence[Source]
    expect: str | None = None
    most: int | None = None
    remote: bool = False

    def read(self, scorer: Scorer) -> tuple[Cohort, list[str]]:
        _check_size(self.values, scorer, self.most)
        if not self.remote:
            return read_given(self.values, scorer), []
        with discreetly() as notes:
            cohort = read_given(self.values, scorer)
        if not isinstance(self.values, Mapping) and UNNAMED in cohort.samples:
            raise InputError(
                "A file holds one sample, and neither its content nor its name says which.",
                "Name the file after its sample.",
            )
        return cohort, notes


def read_given(values: Records | Sequence[Source], scorer: Scorer) -> Cohort:
    if isinstance(values, Mapping):
        return read_records(values, scorer.reads, scorer.feature_reads)
    return read_values(values, scorer.reads, scorer.feature_reads)


def _check_size(values: Records | Sequence[Source], scorer: Scorer, most: int | None) -> None:
    """Count before reading: each sample takes a whole row in memory, however little it brings."""
    if most is None:
        return
    count = len(values) if isinstance(values, Mapping) else sum(_count(s, scorer) for s in values)
    if count > most:
        raise TooLargeError(
            f"The request has {count:,} samples, and the limit is {most:,}.",
            "Send them in several requests. No result depends on its batch.",
        )


def _count(source: Source, scorer: Scorer) -> int:
    # The reading that follows meets the same faults, and words them better.
    with suppress(InputError), discreetly(), reading(source) as (grid, _):
        expected = Expected(matcher(scorer.reads), unit=scorer.reads.name)
        return len(open_matrix(grid, source, expected).samples)
    return 0


@contextmanager
def discreetly() -> Iterator[list[str]]:
    """Collect the readers' messages instead of logging them, and keep values out of refusals."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    except InputError as error:
        error.cause = _CELLS.sub("\N{HORIZONTAL ELLIPSIS}", error.cause)
        error.args = error.cause, error.remedy
        raise
    finally:
        _notes.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (notes := _notes.get()) is not None:
        notes.append(record.getMessage())
    return notes is None


log.addFilter(_divert)
