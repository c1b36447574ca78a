"""GEO's series matrices and platform tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from concord_contracts.errors import InputError
from concord_registry.readers.cells import MISSING
from concord_registry.readers.delimited import split
from concord_registry.readers.header import first_rows_of
from concord_registry.readers.rows import Row, RowGrid
from concord_registry.readers.text import lines

MAX_SAMPLE_LINES = 2000
# A colon within brackets belongs to the key, as in "died (1: yes, 0: no): 1".
_KEY_AND_VALUE = re.compile(r"((?:\([^()]*+\)|\[[^\[\]]*+\]|[^:])*+):(.*)", re.DOTALL)


def _table_rows(path: Path, kind: str) -> Iterator[Row]:
    return split(path.name, _table_lines(path, kind), "\t")


def _table_lines(path: Path, kind: str) -> Iterator[str]:
    """Blank out what precedes the table, so that rows keep their numbers."""
    awaited, inside = f"!{kind}_table_begin", False
    for line in lines(path):
        if line[:40].lstrip('"').lower().startswith(awaited):
            if inside:
                return
            awaited, inside, line = f"!{kind}_table_end", True, ""
        yield line if inside else ""
    raise InputError(f"{path.name} is truncated: it has no line {awaited}.", "Download it again.")


def _table(path: Path, kind: str) -> RowGrid:
    rows = partial(_table_rows, path, kind)
    top = first_rows_of(path.name, rows())
    if len(top) == 1:
        raise InputError(
            f"The table in {path.name} is empty. GEO keeps the values of sequencing studies in "
            "supplementary files, not in the series matrix.",
            "Download those for the expression; this file still serves as the clinical table.",
        )
    return RowGrid(path.name, rows, top[0].lead, top[0].number, "\t")


def read(path: Path) -> RowGrid:
    grid = _table(path, "series_matrix")
    if grid.header[0].upper() != "ID_REF":
        raise InputError(
            f"The table in {path.name} does not begin with its ID_REF header.", "Download it again."
        )
    grid.described_by = 1
    return grid


def platform(path: Path) -> RowGrid:
    return _table(path, "platform")


def samples(path: Path) -> pd.DataFrame:
    """Characteristics go by their keys: GEO shifts a sample's up when it lacks one."""
    described = (
        line if line.lstrip('"').startswith("!Sample_") else ""
        for line in islice(lines(path), MAX_SAMPLE_LINES)
    )
    rows = [row for row in split(path.name, described, "\t") if not row.blank]
    ids = next((r.cells()[1:] for r in rows if r.cells()[0] == "!Sample_geo_accession"), None)
    if ids is None:
        raise InputError(f"{path.name} has no line !Sample_geo_accession.", "Download it again.")
    records: list[dict[str, list[str]]] = [{} for _ in ids]
    for row in rows:
        head, *cells = row.cells()
        if len(cells) != len(ids):
            raise InputError(
                f"In {path.name}, row {row.number} describes {len(cells)} of {len(ids)} samples.",
                "Download it again.",
            )
        for record, cell in zip(records, cells, strict=True):
            key, value = _field(head.removeprefix("!Sample_"), cell.strip())
            if value:
                record.setdefault(key, []).append(value)
    merged = [{key: _merged(values) for key, values in record.items()} for record in records]
    table = pd.DataFrame(merged, pd.Index(ids, name="geo_accession"))
    return table.drop(columns="geo_accession", errors="ignore")


def _merged(values: list[str]) -> str:
    """A sample may give a key twice. What it repeats or leaves blank adds nothing."""
    stated = {value.casefold(): value for value in values if value.lower() not in MISSING}
    return "; ".join(stated.values())


def _field(head: str, cell: str) -> tuple[str, str]:
    if not head.startswith("characteristics") or not (found := _KEY_AND_VALUE.match(cell)):
        return head, cell
    key, value = found.groups()
    return key.strip() + ("" if head.endswith("ch1") else f" ({head[-3:]})"), value.strip()
