"""CellMiner's exports, as a workbook or as text: a row for each probe or drug."""

from __future__ import annotations

import re
from collections import Counter

from concord_contracts.readers import Grid
from concord_registry.cohorts.cell_lines import CELLMINER_TISSUE


def has_cell_lines(header: list[str]) -> bool:
    """Whether it names lines of several tissues as only CellMiner does, such as `BR:MCF7`."""
    return len({found[0] for name in header[:100] if (found := CELLMINER_TISSUE.match(name))}) > 2


def mark_cellminer(grid: Grid) -> None:
    """Tell its annotation from its cell lines, and take the footnote letters off the former."""
    lines = [at for at, name in enumerate(grid.header[:100]) if CELLMINER_TISSUE.match(name)]
    if lines and lines[0]:
        grid.described_by = lines[0]
        grid.header[: lines[0]] = [re.sub(r" [a-z]$", "", n) for n in grid.header[: lines[0]]]


def by_cell_line(header: list[str], cells: dict[int, list[str]]) -> list[tuple[str, list[str]]]:
    """Turn an export of drug activity into the columns of a clinical table."""
    lines = [at for at, name in enumerate(header) if CELLMINER_TISSUE.match(name)]
    names, counts = cells[1], Counter(cells[1])
    drugs = [
        name if counts[name] == 1 and name != "-" else f"{name} (NSC {number})"
        for name, number in zip(names, cells[0], strict=True)
    ]
    activity = [(drug, [cells[at][row] for at in lines]) for row, drug in enumerate(drugs)]
    return [("sample", [header[at] for at in lines]), *activity]
