"""Fits a table to a printed page, where nothing can be scrolled to. Widths are in characters."""

from dataclasses import dataclass

from concord_contracts.diagnostics import Table
from concord_registry.reports.formats import readable

ROOMY, TIGHT = 95, 110
"""A page's width in the usual type, and in the smaller."""
PHRASE = 22
PADDING = 2


@dataclass(frozen=True)
class Column:
    """`kind` is a CSS class. `usual` is its width with short cells unbroken, `least` with none."""

    position: int
    heading: str
    kind: str
    usual: int
    least: int


@dataclass(frozen=True)
class Block:
    columns: list[Column]

    @property
    def tight(self) -> bool:
        return sum(column.usual + PADDING for column in self.columns) > ROOMY


def blocks(table: Table) -> list[Block]:
    """Cut a table that is too wide into blocks that each repeat its first column."""
    columns = [_column(table, position) for position in range(len(table.columns))]
    groups = [columns[:2]]
    for column in columns[2:]:
        if sum(c.least + PADDING for c in (*groups[-1], column)) <= TIGHT:
            groups[-1].append(column)
        else:
            groups.append([columns[0], column])
    return [Block(group) for group in groups]


def _column(table: Table, position: int) -> Column:
    name = table.columns[position]
    heading = name.replace("_", " ") if name.islower() else name
    cells = [row[position] for row in table.rows if row[position] is not None]
    texts = [readable(cell) for cell in cells]
    longest = max(map(len, texts), default=0)
    word = max(map(len, " ".join([heading, *texts]).split()), default=0)
    if cells and all(type(cell) in (int, float) for cell in cells):
        return Column(position, heading, "number", word, word)
    if word > PHRASE:
        return Column(position, heading, "long", PHRASE, 14)
    if longest > PHRASE:
        return Column(position, heading, "text", PHRASE, word)
    return Column(position, heading, "short", max(longest, word), word)
