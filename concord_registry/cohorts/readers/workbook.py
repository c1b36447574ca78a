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
from concord_contracts.progress import log
from concord_registry.cohorts.cells import is_number, text_of
from concord_registry.cohorts.readers.header import find_table, opening
from concord_registry.cohorts.readers.rows import Row, RowGrid
from concord_registry.cohorts.refusals import check_expansion, parsed_by_library, past_limit

MOST_SHEET_CELLS = 25_000_000
MOST_UNPACKED = 1_000_000_000


def read(path: Path) -> RowGrid:
    """Read the first visible sheet that holds a table, and of those the first with numbers."""
    _check_size(path)
    # An open file is recognised by its content, and a path by its suffix.
    with path.open("rb") as file, parsed_by_library(path.name), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        book = CalamineWorkbook.from_filelike(file)
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = [
            sheet
            for sheet in map(book.get_sheet_by_name, names)
            if min(sheet.height, sheet.width) > 1
        ]
    if not sheets:
        raise InputError(
            f"No sheet of {path.name} holds a table.", "Check that it is the right file."
        )
    sheets = [sheet for sheet in sheets if _has_numbers(path.name, sheet)] or sheets
    if len(sheets) > 1:
        log.warning(
            f"{path.name}: read the sheet '{quoted(sheets[0].name)}', and not "
            f"{some(sheet.name for sheet in sheets[1:])}."
        )
    return find_table(path.name, partial(_rows, sheets[0]))


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield Row(number, [text_of(cell) for cell in cells])


def _has_numbers(name: str, sheet: CalamineSheet) -> bool:
    rows = opening(name, _rows(sheet))[1:]
    return 2 * sum(any(map(is_number, row.lead[1:])) for row in rows) > len(rows)


def _check_size(path: Path) -> None:
    """The library holds a sheet as one rectangle, and ends the process if that does not fit."""
    if not zipfile.is_zipfile(path):
        return
    with parsed_by_library(path.name), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_expansion(path.name, path.stat().st_size, size)
        if size > MOST_UNPACKED:
            raise past_limit(path.name, f"over {MOST_UNPACKED:,} bytes once unpacked")
        sheets = [name for name in archive.namelist() if name.endswith(".xml")]
        if sum(_extent(archive, name) for name in sheets) > MOST_SHEET_CELLS:
            raise past_limit(path.name, f"sheets that span over {MOST_SHEET_CELLS:,} cells")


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
