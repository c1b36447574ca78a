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

Unit: TypeAlias = Literal["counts", "abundance"]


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


def unit_for(transform: str | None) -> Unit:
    """Say which column to take from a quantifier's file that has both counts and TPM."""
    return "counts" if transform == "log-cpm" else "abundance"


class Grid(ABC):
    """What `read` gives instead of a DataFrame when a file may be too large to convert whole.

    Rows and columns count from 0, and the header is not a row.
    """

    header: list[str]
    # If the format says that rows are features: how many leading columns describe them.
    described_by: int = 0
    # The separator of a text file, which bears on what "1,234" means.
    separator: str = ""

    @abstractmethod
    def text(self, columns: Collection[int], most_rows: int) -> dict[int, list[str]]:
        """Give the trimmed cells of `columns`, and of each other column that holds no number."""

    @abstractmethod
    def numbers(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        """Give those cells, NaN where blank. Both sequences ascend."""

    def place(self, row: int) -> str:
        """Say where a user finds a row."""
        return f"row {row + 1}"
