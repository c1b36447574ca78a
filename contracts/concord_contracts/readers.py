"""A file format that a plugin teaches Concord to read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

    from concord_contracts.cohort import Floats

Unit: TypeAlias = Literal["counts", "abundance", "logged", "instrument"]
"""What a signature takes: read counts, unlogged values such as TPM, values as they are, or an
instrument's values with its wells, controls and lane attributes."""
Combine: TypeAlias = Literal["mean", "sum"]


@dataclass(frozen=True)
class Reader:
    """A reader only parses. The host orients the table, matches its ids and checks its values.

    `recognises` gets the path and the file's first 4 KB, decompressed. `read` gives a DataFrame in
    either orientation, with ids in the index or a column. `read_clinical` is for a format that also
    describes its samples; without it, `read` serves for clinical tables and maps too.
    """

    name: str
    recognises: Callable[[Path, bytes], bool]
    read: Callable[[Path], pd.DataFrame | Grid]
    read_clinical: Callable[[Path], pd.DataFrame | Grid] | None = None


@dataclass(frozen=True)
class Reading:
    """How one file or frame was read. It holds no name, id or value, so it is safe to record.

    Sheets and columns count from 1. A field that does not apply is empty or 0.
    """

    sha256: str
    format: str
    sheet: int
    separator: str
    orientation: str
    id_column: int
    # What the chosen column holds, where the file has several units.
    unit: str
    samples: int
    # How many features had several rows.
    summed: int
    averaged: int
    # How many features were ambiguous, columns were annotation, and rows were not default entries.
    dropped_features: int
    dropped_columns: int
    dropped_rows: int


class Grid(ABC):
    """What `read` gives instead of a DataFrame when a file may be too large to convert whole.

    Rows and columns count from 0, and the header is not a row.
    """

    header: list[str]
    # If the format says that rows are features: how many leading columns describe them.
    described_by: int = 0
    # The separator of a text file, which bears on what "1,234" means.
    separator: str = ""
    # The sheet of a workbook, counting from 1.
    sheet: int = 0
    # Notes for the user about how the file was parsed.
    notes: Sequence[str] = ()

    @abstractmethod
    def text(self, columns: Collection[int], most_rows: int) -> dict[int, list[str]]:
        """Give the trimmed cells of `columns`, and of each other column that holds no number."""

    @abstractmethod
    def numbers(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        """Give those cells, NaN where blank. Both sequences ascend."""

    def place(self, row: int) -> str:
        """Say where a user finds a row."""
        return f"row {row + 1}"
