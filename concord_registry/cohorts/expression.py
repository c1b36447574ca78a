"""Reads expression values: all of them, or just those that a signature reads."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from concord_contracts.cohort import Cohort, Floats, union
from concord_contracts.errors import InputError, TooLargeError, quoted, some
from concord_contracts.progress import log
from concord_contracts.readers import Grid, Unit
from concord_contracts.schemas import check_expression
from concord_registry.cohorts.cells import NO_NUMBER
from concord_registry.cohorts.id_forms import is_tally, lost_to_dates
from concord_registry.cohorts.ids import Gathered, Matcher, exactly, matcher
from concord_registry.cohorts.layout import TPM, Expected, find_layout
from concord_registry.cohorts.matrix import Matrix
from concord_registry.cohorts.orientation import UnorientedError
from concord_registry.cohorts.sources import Source, label, reading


class Needs(Protocol):
    """What a signature asks of a file."""

    @property
    def reads(self) -> pd.Index[str]:
        """The ids to read, in order."""

    @property
    def feature_reads(self) -> pd.Index[str]:
        """Those that it scores with. A file that has none of them is refused."""

    @property
    def units(self) -> Set[Unit]:
        """What it takes from a quantifier's file. A combination's components may differ."""


def read_expression(
    source: Source | Sequence[Source],
    features: Collection[str] = (),
    samples: Collection[str] = (),
    units: Set[Unit] = TPM,
) -> Cohort:
    """Read every feature. Ids that are expected among `features` or `samples` orient the file."""
    expected = Expected(matcher(sorted(features)), units, samples)
    parts = []
    for part in each_source([source]):
        with reading(part) as (grid, _):
            matrix = open_matrix(grid, part, expected)
            ids = own_ids(matrix)
            x = told(matrix.gather(exactly(ids)), matrix.name)
        parts.append(Cohort(_index(matrix.samples), _index(ids), x))
    # Arrow would keep the memory that it parsed in, through all of training.
    pa.default_memory_pool().release_unused()
    cohort = parts[0] if len(parts) == 1 else _stacked(parts)
    check_expression(cohort.frame(), label(source))
    return cohort


def _stacked(parts: list[Cohort]) -> Cohort:
    frame = pd.concat([part.frame() for part in parts])
    return Cohort(frame.index, frame.columns, np.ascontiguousarray(frame.to_numpy()))


def read_values(sources: Sequence[Source], *needs: Needs, most: int | None = None) -> Cohort:
    """Read just the ids that some signatures read, in their order, NaN where absent.

    More than `most` samples are refused before their values take any memory.
    """
    reads, needed = union([n.reads for n in needs]), union([n.feature_reads for n in needs])
    expected = Expected(matcher(reads), {unit for n in needs for unit in n.units})
    samples: list[str] = []
    blocks = []
    for source in each_source(sources):
        with reading(source) as (grid, _):
            try:
                matrix = open_matrix(grid, source, expected)
            except UnorientedError as error:
                raise (
                    error if error.matched else _no_match(label(source), needed, error.found)
                ) from None
            _check_count(len(samples) + len(matrix.samples), most)
            check_coverage(matrix.name, matrix.ids, expected.features, needed, matrix.samples)
            blocks.append(told(matrix.gather(expected.features.match), matrix.name))
        samples += matrix.samples
    return _batch(samples, reads, blocks)


def read_records(
    records: Mapping[str, Mapping[str, float | None]], needs: Needs, *, most: int | None = None
) -> Cohort:
    """Do as `read_values` does for `{sample: {feature: number}}`, where None is a blank."""
    _check_count(len(records), most)
    wanted, name, blocks = matcher(needs.reads), "The request", []
    for sample, record in records.items():
        if not sample.strip():
            raise InputError(f"{name} has a sample without an id.", "Give each its own id.")
        ids, values = tuple(map(str.strip, record)), list(record.values())
        match = wanted.match(ids)
        blocks.append(told(match.gather(_row(values, match.positions, sample, ids)), name))
    if len(records) > 1:
        ids = tuple(dict.fromkeys(name.strip() for record in records.values() for name in record))
    if records:
        check_coverage(name, ids, wanted, needs.feature_reads, list(records))
    return _batch([sample.strip() for sample in records], needs.reads, blocks)


def _check_count(samples: int, most: int | None) -> None:
    if most is not None and samples > most:
        raise TooLargeError(
            f"The request has more than {most:,} samples, which is the limit.",
            "Send them in several requests. No result depends on its batch.",
        )


def _row(values: Sequence[object], positions: list[int], sample: str, ids: Sequence[str]) -> Floats:
    """Convert plain numbers at once. Anything else is looked at one by one."""
    picked = values if len(positions) == len(values) else [values[at] for at in positions]
    if {float, int, type(None)}.issuperset(map(type, picked)):
        with suppress(OverflowError):
            row = np.array([picked], dtype=float)
            if not (np.abs(row) > 1e308).any():
                return row
    return np.array([[_number(values[at], sample, ids[at]) for at in positions]])


def _number(value: object, sample: str, feature: str) -> float:
    if value is None:
        return np.nan
    if isinstance(value, bool) or not isinstance(value, float | int) or abs(value) > 1e308:
        raise InputError(
            f"{quoted(feature)} of sample {some([sample])} is {some([repr(value)])}, not a finite "
            "number.",
            "Give a number, or null.",
        )
    return float(value)


def each_source(sources: Sequence[Source | Sequence[Source]]) -> Iterator[Source]:
    """Open out lists, and folders of one file per sample."""
    for source in sources:
        if isinstance(source, Sequence) and not isinstance(source, str | bytes):
            yield from each_source(source)
        elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
            files = sorted(p for p in Path(source).iterdir() if not p.name.startswith("."))
            if not files:
                raise InputError(f"The folder {source} is empty.", "Check the path.")
            yield from files
        else:
            yield source


def open_matrix(grid: Grid, source: Source, expected: Expected) -> Matrix:
    name, path = label(source), Path(source) if isinstance(source, str | os.PathLike) else None
    layout = find_layout(grid, name, path, expected)
    if layout.passed_over:
        log.warning(f"{name}: took these columns for annotation: {some(layout.passed_over)}.")
    if layout.unit:
        log.info(f"{name}: read the column {layout.unit}.")
    return Matrix(name, grid, layout)


def own_ids(matrix: Matrix) -> list[str]:
    """The file's features, once each, without any totals."""
    named = [name for name in matrix.ids if name.lower() not in NO_NUMBER]
    if unnamed := len(matrix.ids) - len(named):
        log.warning(f"{matrix.name}: left out {unnamed:,} feature(s) without an id.")
    if not (ids := [name for name in dict.fromkeys(named) if not is_tally(name)]):
        raise InputError(f"{matrix.name} names no feature.", "Give each its id.")
    return ids


def check_coverage(
    name: str,
    ids: tuple[str, ...],
    wanted: Matcher,
    needed: Collection[str],
    samples: Sequence[str],
) -> None:
    """Refuse a source that has none of the needed ids, or in which some have become dates."""
    match = wanted.match(ids)
    if len(match.columns) == len(wanted.wanted):
        return
    found, required = set(match.found), set(matcher(needed).wanted)
    dated = lost_to_dates((w for w in wanted.wanted if w not in found), ids)
    lost = some(f"{gene} (now {date})" for gene, date in dated.items())
    cause = f"A spreadsheet has turned genes of {name} into dates, and the signature reads {lost}."
    if not required.isdisjoint(dated):
        raise InputError(
            cause,
            "Export the file again with its ids as text, or restore those names. If the rows are "
            "deleted instead, the genes count as missing.",
        )
    if dated:
        log.warning(f"{cause} They count as missing.")
    if required.isdisjoint(found):
        raise _no_match(
            name, needed, f"{some(ids, 3) or 'no ids'} for the samples {some(samples, 3)}"
        )


def _no_match(name: str, needed: Collection[str], found: str) -> InputError:
    return InputError(
        f"{name} has none of the signature's features. It expects ids such as "
        f"{some(needed, 3)}, and found {found}.",
        "Use that kind of id, or make a version for this source with `concord bridge --map`.",
    )


def told(gathered: Gathered, name: str) -> Floats:
    if repeated := gathered.repeated:
        log.warning(f"{name}: averaged {len(repeated):,} repeated feature(s): {some(repeated)}.")
    if gathered.ambiguous:
        log.warning(f"{name}: ambiguous ids count as missing: {some(gathered.ambiguous)}.")
    return gathered.x


def _index(ids: Sequence[str]) -> pd.Index[str]:
    return pd.Index(list(ids), dtype=object)


def _batch(samples: list[str], reads: pd.Index[str], blocks: list[Floats]) -> Cohort:
    if not blocks:
        raise InputError("There are no samples to read.", "Give at least one.")
    x = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    cohort = Cohort(_index(samples), reads, x)
    # Each source has been checked cell by cell, which leaves ids that repeat between them.
    if len(blocks) > 1:
        check_expression(cohort.frame(), "The batch")
    return cohort
