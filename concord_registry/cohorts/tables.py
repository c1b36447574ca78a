"""Reads a table of text cells: a clinical table, a map, or any other."""

import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from concord_contracts.errors import InputError, some, suggest

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MISSING = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "<NA>"]


def label(source: Source) -> str:
    """Name a source in a message."""
    return "The frame" if isinstance(source, pd.DataFrame) else Path(source).name


def read_frame(source: Source) -> pd.DataFrame:
    """Give a source's cells as they are, with its ids in the first column."""
    if isinstance(source, pd.DataFrame):
        frame = source
    else:
        path = Path(source)
        try:
            if path.suffix == ".parquet":
                frame = pd.read_parquet(path)
            else:
                separator = "," if ".csv" in path.suffixes else "\t"
                cells = pd.read_csv(path, sep=separator, header=None, dtype=str, na_filter=False)
                frame = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1).reset_index(drop=True)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {path}: {error}.", "Give a CSV, TSV or Parquet file."
            ) from None
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    if numbered and frame.size and not pd.api.types.is_float_dtype(frame.dtypes.iloc[0]):
        return frame
    return frame.reset_index(names=str(frame.index.name or ""), allow_duplicates=True)


def read_table(source: Source) -> pd.DataFrame:
    """Give text cells, None where missing. The first column holds ids, which stay as written."""
    frame = read_frame(source)
    text = frame.astype(str).map(str.strip).rename(columns=lambda name: str(name).strip())
    if text.columns.has_duplicates:
        raise InputError(
            f"{label(source)} repeats the columns {some(text.columns[text.columns.duplicated()])}.",
            "Give each its own name.",
        )
    missing = text.isin(MISSING)
    missing.iloc[:, 0] = text.iloc[:, 0] == ""
    return text.mask(missing, None)


def column(table: pd.DataFrame, name: str, source: str) -> "pd.Series[str]":
    if name not in table.columns:
        raise InputError(f"{source} has no column '{name}'.", suggest(name, table.columns))
    return table[name]
