"""Excel workbooks."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.genes import GeneMatcher
from concord_contracts.readers import Grid
from concord_registry.readers import qpcr
from concord_registry.readers.cells import is_number, text_of
from concord_registry.readers.header import find_table, first_rows_of
from concord_registry.readers.labels import column_kind
from concord_registry.readers.limits import check_expansion, parsed_by_library, past_limit
from concord_registry.readers.rows import Row, RowGrid

MAX_SHEET_CELLS = 25_000_000
MAX_UNPACKED = 1_000_000_000
HEADER_ROWS = 10


def read(path: Path) -> RowGrid:
    """Read the first visible sheet that holds a table, and of those the first with numbers."""
    sheets = _sheets(path)
    numeric = [number for number, sheet in sheets.items() if _has_numbers(path.name, sheet)]
    candidates = numeric or list(sheets)
    return _grid(path.name, sheets, candidates[0], candidates)


def read_features(path: Path, wanted: GeneMatcher) -> Grid:
    """Read the sheet with qPCR wells, or with the wanted features, or else the only one of numbers.

    Raises InputError if several sheets could be meant.
    """
    sheets = _sheets(path)
    plates = [
        number
        for number, sheet in sheets.items()
        if sheet.width <= qpcr.MAX_COLUMNS and qpcr.has_wells(_placed_rows(sheet))
    ]
    # An instrument's other sheets repeat the wells of its Results, or summarise them.
    plates = [number for number in plates if sheets[number].name == "Results"] or plates
    if len(plates) == 1:
        grid = qpcr.from_sheet(path.name, _placed_rows(sheets[plates[0]]))
        grid.sheet = plates[0]
        return grid
    numeric = [number for number, sheet in sheets.items() if _has_numbers(path.name, sheet)]
    candidates = plates or numeric or list(sheets)[:1]
    if len(sheets) > 1 and wanted.known and not plates:
        found = {number: _count_features(sheet, wanted) for number, sheet in sheets.items()}
        if most := max(found.values()):
            candidates = [number for number, count in found.items() if 2 * count >= most]
    if len(candidates) > 1:
        raise InputError(
            f"{path.name} has several sheets that could hold the expression values: "
            f"{some(sheets[number].name for number in candidates)}.",
            "Save each sheet that is to be read as a file of its own.",
        )
    return _grid(path.name, sheets, candidates[0], numeric)


def _grid(name: str, sheets: dict[int, CalamineSheet], chosen: int, tables: list[int]) -> RowGrid:
    """Return the `chosen` sheet's table, with a note that names the other `tables`."""
    grid = find_table(name, partial(_rows, sheets[chosen]))
    grid.sheet = chosen
    if others := [sheets[number].name for number in tables if number != chosen]:
        read = quoted(sheets[chosen].name)
        grid.notes = [f"{name}: read the sheet '{read}', and not {some(others)}."]
    return grid


def _count_features(sheet: CalamineSheet, wanted: GeneMatcher) -> int:
    """Count the wanted ids in a sheet, up to its count of values: a list of genes has none."""
    describing: set[int] = set()
    labels: set[str] = set()
    numbers = 0
    for row in _rows(sheet):
        numeric = [is_number(cell) for cell in row.lead]
        if row.number <= HEADER_ROWS:
            heads = enumerate(map(column_kind, row.lead))
            describing.update(at for at, head in heads if head in ("feature", "annotation"))
        numbers += sum(number for at, number in enumerate(numeric) if at not in describing)
        labels.update(cell for cell, number in zip(row.lead, numeric, strict=True) if not number)
        # Entrez ids are numbers too, and stand in the first row or column.
        labels.update(row.lead if row.number == 1 else row.lead[:1])
    found = {position for label in labels for position in wanted.candidates(label)}
    return min(len(found), numbers)


def _sheets(path: Path) -> dict[int, CalamineSheet]:
    """Return the visible sheets that hold a table, by their position from 1."""
    _check_size(path)
    # An open file is recognised by its content, and a path by its suffix.
    with path.open("rb") as file, parsed_by_library(path.name), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        book = CalamineWorkbook.from_filelike(file)
        visible = {
            number: book.get_sheet_by_name(sheet.name)
            for number, sheet in enumerate(book.sheets_metadata, 1)
            if sheet.visible == SheetVisibleEnum.Visible
        }
        sheets = {n: sheet for n, sheet in visible.items() if min(sheet.height, sheet.width) > 1}
    if not sheets:
        raise InputError(
            f"No sheet of {path.name} holds a table.", "Check that it is the right file."
        )
    return sheets


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield Row(number, [text_of(cell) for cell in cells])


def _placed_rows(sheet: CalamineSheet) -> qpcr.Rows:
    return ((f"row {row.number}", row.lead) for row in _rows(sheet))


def _has_numbers(name: str, sheet: CalamineSheet) -> bool:
    rows = first_rows_of(name, _rows(sheet))[1:]
    return 2 * sum(any(map(is_number, row.lead[1:])) for row in rows) > len(rows)


def _check_size(path: Path) -> None:
    """The library holds a sheet as one rectangle, and ends the process if that does not fit."""
    if not zipfile.is_zipfile(path):
        return
    with parsed_by_library(path.name), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_expansion(path.name, path.stat().st_size, size)
        if size > MAX_UNPACKED:
            raise past_limit(path.name, f"over {MAX_UNPACKED:,} bytes once unpacked")
        sheets = [name for name in archive.namelist() if name.endswith(".xml")]
        if sum(_extent(archive, name) for name in sheets) > MAX_SHEET_CELLS:
            raise past_limit(path.name, f"sheets that span over {MAX_SHEET_CELLS:,} cells")


def _extent(archive: zipfile.ZipFile, member: str) -> int:
    height, width, tail = 0, 0, b""
    with archive.open(member) as stream:
        while chunk := stream.read(1 << 20):
            # Cells that are only formatted close at once, and take no room.
            cells = re.findall(
                rb"""\sr=["']([A-Z]{1,7})(\d{1,10})["'][^<>/]{0,99}>""", tail + chunk
            )
            tail = chunk[-200:]
            height = max([height, *map(int, {row for _, row in cells})])
            for letters in {column for column, _ in cells}:
                width = max(width, sum((c - 64) * 26**i for i, c in enumerate(letters[::-1])))
    return height * width
