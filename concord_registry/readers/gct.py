"""GenePattern's formats: GCT 1.2 and 1.3 for values, and CLS for classes."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NoReturn

import pandas as pd

from concord_contracts.errors import InputError, some
from concord_registry.readers.delimited import rows_of
from concord_registry.readers.header import first_rows_of
from concord_registry.readers.rows import RowGrid
from concord_registry.readers.text import lines

MAX_SAMPLE_FIELDS = 1000
# The Connectivity Map's mark for a missing annotation.
NO_ANNOTATION = "-666"


class GctGrid(RowGrid):
    """A GCT file. `fields` are the rows of sample annotations that 1.3 puts below the header."""

    def __init__(self, path: Path) -> None:
        rows = partial(rows_of, path, "\t")
        top = first_rows_of(path.name, islice(rows(), 20))[:3]
        sizes = " ".join(top[1].lead).split() if len(top) == 3 else []
        if len(sizes) not in (2, 4) or not all(size.isdecimal() for size in sizes):
            raise InputError(
                f"{path.name} lacks the line of sizes or the header that follow a GCT's version.",
                "Copy or export it again.",
            )
        # GCT 1.2 gives two sizes. It always has one annotation column and no sample annotations.
        self._height, width, annotations, fields = [*map(int, sizes), 1, 0][:4]
        below = (row for row in rows() if row.number > top[2].number and not row.blank)
        self.fields = list(islice(below, min(fields, MAX_SAMPLE_FIELDS)))
        super().__init__(path.name, rows, top[2].lead, [top[2], *self.fields][-1].number, "\t")
        self.described_by = 1 + annotations
        self._check_count(width, len(self.header) - self.described_by, "samples")
        for row in self.fields:
            self._check_width(row, max(row.width, len(self.header)))

    def text(self, columns: Collection[int], most_rows: int) -> dict[int, list[str]]:
        cells = super().text({0, *columns}, most_rows)
        self._check_count(self._height, len(cells[0]), "features")
        return cells

    def _check_count(self, stated: int, found: int, what: str) -> None:
        if stated != found:
            raise InputError(
                f"Line 2 of {self._name} promises {stated:,} {what}, but it has {found:,}.",
                "Copy the file again if it is truncated, or correct that line if it was edited.",
            )


def read(path: Path) -> GctGrid:
    return GctGrid(path)


def samples(path: Path) -> pd.DataFrame:
    """Read a GCT file's sample annotations as a clinical table."""
    grid = GctGrid(path)
    if not grid.fields:
        raise InputError(
            f"{path.name} does not describe its samples.", "Give a CLS file or a clinical table."
        )
    start, end = grid.described_by, len(grid.header)
    cells = [row.cells() for row in grid.fields]
    table = pd.DataFrame([row[start:end] for row in cells], [row[0] for row in cells]).T
    return table.mask(table == NO_ANNOTATION, "").set_axis(
        pd.Index(grid.header[start:], name="sample")
    )


def no_values(path: Path) -> NoReturn:
    raise InputError(
        f"{path.name} is a CLS file, which holds classes and no expression.",
        "Give it as the clinical table.",
    )


def classes(path: Path) -> pd.DataFrame:
    """Read a CLS file as a clinical table.

    CLS has no sample ids, so the rows are numbered in the order of the expression file's samples.
    """
    top, *rest = [line.strip() for line in islice(lines(path), 10_000) if line.strip()]
    if top.startswith("#"):
        # In a continuous CLS file, lines of names and lines of values alternate.
        profiles = zip(rest[::2], rest[1::2], strict=False)
        columns = {name.lstrip("# "): values.split() for name, values in profiles}
        if len(rest) % 2 or len(set(map(len, columns.values()))) != 1:
            raise InputError(
                f"{path.name} does not give each profile a name and a number for each sample.",
                "Copy the file again if it is truncated, or correct it.",
            )
    else:
        columns = {"class": _labels(top, rest, path.name)}
    table = pd.DataFrame(columns)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="position"))


def _labels(top: str, rest: list[str], name: str) -> list[str]:
    count, kinds = map(int, top.split()[:2])
    names, labels = "".join(rest[:1]).lstrip("#").split(), " ".join(rest[1:]).split()
    if (len(labels), len(names)) != (count, kinds):
        raise InputError(
            f"{name} promises {count} samples in {kinds} classes, but has "
            f"{len(labels)} labels and {len(names)} class names.",
            "Copy the file again if it is truncated, or correct its first line.",
        )
    if set(labels) <= set(names):
        return labels
    # GenePattern takes a number as a class's position, and GSEA goes by first appearance.
    seen = list(dict.fromkeys(labels))
    numbered = set(seen) <= set(map(str, range(len(names))))
    if len(seen) != len(names) or (numbered and seen != sorted(seen, key=int)):
        raise InputError(
            f"In {name}, it is not clear which of the labels {some(seen)} is which of the classes "
            f"{some(names)}.",
            "Write the classes' names in place of the labels.",
        )
    return [names[seen.index(label)] for label in labels]
