"""Reads a table of text cells: a clinical table, a map, or any other."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, some, suggest
from concord_registry.cohorts.column_names import IDS, head_of, is_row_numbers, is_unnamed
from concord_registry.readers import BUILT_IN, Readers
from concord_registry.readers.cellminer import by_cell_line
from concord_registry.readers.cells import MISSING, Numbers, is_word, text_of
from concord_registry.readers.limits import MOST_ROWS
from concord_registry.readers.rows import RowGrid
from concord_registry.readers.sources import TEXT, Source, label, reading
from concord_registry.readers.text import lines


def read_table(
    source: Source, only: Collection[str] = (), *, readers: Readers = BUILT_IN
) -> pd.DataFrame:
    """Give text cells, None where missing. The first column holds ids, which stay as written.

    A column of numbers with decimal commas gets decimal points. The `#` lines at the top of a
    text file are in `attrs["comments"]`. If `only` names the columns that will be used, the others
    may share a name, and the first of those is kept.
    """
    name = label(source)
    with reading(source, readers, clinical=True) as (grid, form):
        cells = grid.text(range(len(grid.header)), MOST_ROWS)
    if isinstance(grid, RowGrid) and grid.headerless:
        raise InputError(
            f"{name} has no header: its first row begins with {some(cells[0][:1])} and a number.",
            "Add a first row that names the columns, such as 'sample' or 'feature' for the first.",
        )
    columns = [(head, cells[at]) for at, head in enumerate(grid.header) if head or any(cells[at])]
    if grid.described_by > 1 and grid.header[0].startswith("NSC"):
        columns = by_cell_line(grid.header, cells)
    if not columns or not columns[0][1]:
        raise InputError(f"{name} has no rows below its header.", "Check that it is complete.")
    if len(columns) > 1 and _only_counts_rows(*columns[0], *columns[1]):
        del columns[0]
    if only:
        used, first = set(map(_loosely, only)), dict(reversed(columns))
        columns = [(h, text) for h, text in columns if _loosely(h) in used or first[h] is text]
    heads = pd.Index([head for head, _ in columns], dtype=object)
    if heads.has_duplicates:
        repeats = [f"'{head}'" for head in heads[heads.duplicated()].unique()]
        raise InputError(f"{name} repeats the columns {some(repeats)}.", "Give each its own name.")
    table = np.empty((len(columns[0][1]), len(columns)), dtype=object)
    for at, (head, text) in enumerate(columns):
        if at == 0 or head_of(head) in ("sample", "patient"):
            table[:, at] = [cell or None for cell in text]
        else:
            text = text if grid.separator in ("", ",") else _pointed(text, name, grid.separator)
            table[:, at] = [None if cell.lower() in MISSING else cell for cell in text]
    frame = pd.DataFrame(table, columns=heads)
    frame.attrs["format"] = form
    if form == TEXT.name and isinstance(source, str | os.PathLike):
        comments = takewhile(lambda line: line.startswith("#"), lines(Path(source)))
        frame.attrs["comments"] = "\n".join(comments)
    return frame


def _only_counts_rows(head: str, cells: list[str], next_head: str, next_cells: list[str]) -> bool:
    """Whether the first column is an unnamed index, which a filtered frame has with gaps."""
    if not is_unnamed(head) or not all(map(str.isdecimal, cells)):
        return False
    if head_of(next_head) in IDS:
        return True
    if is_row_numbers(head, cells) and cells[0] == "0":
        return True
    return len(set(next_cells)) == len(next_cells) > 2 and all(map(is_word, next_cells))


def _pointed(cells: list[str], name: str, separator: str) -> list[str]:
    if not any("," in cell for cell in cells):
        return cells
    numbers = Numbers(name, separator)
    try:
        values = numbers.convert(cells, str)
        numbers.finish()
    except InputError:
        # Whoever needs this column as numbers will name the cell.
        return cells
    return [text_of(value) for value in values.tolist()]


def column(table: pd.DataFrame, name: str, source: str) -> pd.Series[str]:
    """Find a column by its name, or failing that whatever its case, spaces and punctuation."""
    if name in table.columns:
        return table[name]
    alike = [head for head in table.columns if _loosely(head) == _loosely(name)]
    if len(alike) != 1:
        raise InputError(f"{source} has no column '{name}'.", suggest(name, table.columns))
    return table[alike[0]]


def _loosely(name: str) -> str:
    return re.sub(r"[\s_.]+", "", unicodedata.normalize("NFKC", name).casefold())
