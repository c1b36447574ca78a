"""Joins several clinical tables through the id columns that they share."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from concord_contracts.errors import InputError, quoted, some
from concord_registry.cohorts.column_names import head_of, is_unnamed, plain
from concord_registry.cohorts.tables import read_table
from concord_registry.readers import Readers
from concord_registry.readers.limits import MOST_ROWS, past_limit
from concord_registry.readers.sources import Source, label

ID_KINDS = ("sample", "patient", "id")


def read_joined(
    source: Source | Sequence[Source], readers: Readers
) -> tuple[pd.DataFrame, list[str]]:
    """Give the tables as one, with every row of each, and the columns that joined them.

    Raises `InputError` if a table shares no id column with the others, or contradicts their ids.
    """
    sources = [source] if isinstance(source, str) or not isinstance(source, Sequence) else source
    joined, keys = read_table(sources[0], readers=readers), list[str]()
    waiting = {
        number: read_table(other, readers=readers) for number, other in enumerate(sources[1:], 2)
    }
    while waiting:
        # A table may be linked to the first only through a later one.
        links = ((number, _key(joined, table)) for number, table in waiting.items())
        number, key = next((link for link in links if link[1] is not None), (min(waiting), None))
        name, table = label(sources[number - 1]), waiting.pop(number)
        if key is None:
            raise InputError(
                f"{name} shares no id column with {label(sources[0])}.",
                "Give the column that links them one name in both, such as 'patient' or 'sample'.",
            )
        joined = _join(joined, _with_names_of(joined, table), key, name, number)
        keys.append(key)
    return joined, keys


def _with_names_of(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """Spell the shared columns as `left` does."""
    spellings = {plain(name): name for name in left.columns}
    respelt = pd.Index([spellings.get(plain(name), name) for name in right.columns])
    clashes = respelt.duplicated(keep=False) | right.columns.isin(left.columns)
    return right.set_axis(respelt.where(~clashes, right.columns), axis=1)


def _key(left: pd.DataFrame, right: pd.DataFrame) -> str | None:
    """Choose the shared column that best identifies rows: samples first, then patients."""
    right, ranks = _with_names_of(left, right), {}
    for name in left.columns.intersection(right.columns):
        kind, sides = head_of(name), (left[name].dropna(), right[name].dropna())
        # Unnamed numbers may only count each table's rows.
        if is_unnamed(name) and all(side.str.isdecimal().all() for side in sides):
            continue
        unique = any(side.is_unique for side in sides)
        leads = name in (left.columns[0], right.columns[0])
        if kind in ("sample", "patient") or (unique and (kind == "id" or leads)):
            ranks[name] = (not unique, ID_KINDS.index(kind) if kind in ID_KINDS else len(ID_KINDS))
    return min(ranks, key=ranks.__getitem__, default=None)


def _join(
    left: pd.DataFrame, right: pd.DataFrame, key: str, name: str, number: int
) -> pd.DataFrame:
    pairs = (left[key].value_counts() * right[key].value_counts()).sum()
    if not pairs:
        raise InputError(
            f"No '{quoted(key)}' of {name} ({some(right[key].dropna(), 3)}) is among those of the "
            f"other clinical tables ({some(left[key].dropna(), 3)}).",
            "Use the same ids in each.",
        )
    if pairs > MOST_ROWS:
        raise past_limit(name, f"over {MOST_ROWS:,} rows once joined")
    suffix, blank = f" (table {number})", right[key].isna()
    shared = left.columns.intersection(right.columns).drop(key)
    # pandas would match one blank id with another.
    joined = left.merge(right[~blank], "outer", on=key, suffixes=("", suffix))
    if blank.any():
        joined = pd.concat([joined, right[blank]], ignore_index=True)
    for column in shared:
        first, second = joined[column], joined[column + suffix]
        differs = first.notna() & second.notna() & (first != second)
        if not differs.any():
            joined[column] = first.where(first.notna(), joined.pop(column + suffix))
        elif head_of(column) in ("sample", "patient"):
            raise InputError(
                f"{name} and another clinical table give a different '{quoted(column)}' for "
                f"{some(joined[key][differs].unique())}.",
                "Correct the one that is wrong.",
            )
        else:
            # Neither keeps the bare name, so whoever needs the column must choose.
            joined = joined.rename(columns={column: f"{column} (before table {number})"})
    return joined.astype(object).mask(joined.isna(), None)
