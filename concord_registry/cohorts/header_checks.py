"""Refuses a matrix whose first row may not be the names of its samples."""

from __future__ import annotations

from collections.abc import Sequence

from concord_contracts.errors import InputError, some
from concord_contracts.readers import Grid
from concord_registry.cohorts.column_names import IDS
from concord_registry.cohorts.columns import Columns
from concord_registry.cohorts.id_forms import is_plainly_feature, is_tally
from concord_registry.cohorts.ids import Matcher
from concord_registry.readers.cells import is_number, is_word
from concord_registry.readers.rows import RowGrid


def check_header(grid: Grid, table: Columns, at: int, columns: list[int], wanted: Matcher) -> None:
    """`at` is the column of feature ids, and `columns` are the samples'."""
    name, corner, ids = table.name, table.header[at], table.text[at]
    named = corner and table.heads.get(at) in IDS
    if corner in ids and (named or _starts_again(ids, ids.index(corner))):
        raise InputError(
            f"{name} repeats its header in {grid.place(ids.index(corner))}, so it seems to be "
            "several tables, one below another.",
            "Give each as a file of its own.",
        )
    samples = [table.header[column] for column in columns]
    if table.heads.get(at) not in IDS and _are_values(samples, corner, ids, wanted):
        raise InputError(
            f"{name} seems to have no header: its first row is {some(table.header)}.",
            "Add a first row that names the samples. If this one does, start it with 'feature'.",
        )
    if isinstance(grid, RowGrid) and columns and ids[0] and not wanted.match((ids[0],)).columns:
        if grid.headerless:
            _check_headerless(name, grid.first_row, ids)
        elif grid.first_row:
            _check_one_header(name, table.header, grid.first_row, columns)


def _starts_again(ids: list[str], row: int) -> bool:
    """Whether most ids above a row come again below it."""
    above = set(ids[:row])
    return len(above) > 1 and len(above.intersection(ids[row:])) > 0.9 * len(above)


def _check_one_header(name: str, top: list[str], below: Sequence[str], columns: list[int]) -> None:
    cells = [below[column] for column in columns]
    if all(map(is_word, cells)) and len(set(cells)) == len(cells):
        raise InputError(
            f"{name} has two rows that could be its header: '{some(top, 3)}' and "
            f"'{some(below, 3)}'.",
            "Keep the one that names the samples.",
        )


def _check_headerless(name: str, first: Sequence[str], ids: list[str]) -> None:
    """A first row such as "Marker,1001" is more likely a header than a gene and its count."""
    measured = first[0].isupper() and is_number(first[-1]) and not first[-1].isdecimal()
    if not (measured or is_plainly_feature(first[0]) or any(map(is_tally, ids))):
        raise InputError(
            f"{name} begins with '{some(first)}', which could be its header or a feature.",
            "Begin with a header such as 'feature,SAMPLE', with the sample's id.",
        )


def _are_values(samples: list[str], corner: str, ids: list[str], wanted: Matcher) -> bool:
    """Whether the first row is a feature and its values. Whole numbers may also be sample ids."""
    if not samples or not all(map(is_number, samples)):
        return False
    feature = corner.isupper() or is_plainly_feature(corner) or wanted.match((corner,)).columns
    return not all(map(str.isdecimal, samples)) or bool(feature) or any(map(is_tally, ids))
