"""Finds a table's header below any titles and comments."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from concord_contracts.errors import InputError, some
from concord_contracts.readers import Grid
from concord_registry.identity import CELLMINER_TISSUE
from concord_registry.readers.cells import is_number, is_word
from concord_registry.readers.labels import (
    IDS,
    head_of,
    is_plainly_feature,
    kind_of,
    look_like_features,
)
from concord_registry.readers.limits import MOST_COLUMNS, MOST_ROWS, past_limit
from concord_registry.readers.rows import Row, RowGrid, Rows, trimmed

OPENING_ROWS, OPENING_CELLS = 100, 30_000
# What programs and people call a column of ids, besides the names that `head_of` knows.
_ID_TITLE = re.compile(
    r"x1?|v1|(?:column|col|var|field)[ _.]?1?|.+[ _.]ref"
    r"|(?:marker|assay|analyte)[ _.]?(?:id|name|s)?",
    re.IGNORECASE,
)


def opening(name: str, rows: Iterable[Row]) -> list[Row]:
    """Give the first rows that hold anything, enough to find the header among."""
    found: list[Row] = []
    size = 0
    for row in rows:
        if row.number > MOST_ROWS:
            raise past_limit(name, f"over {MOST_ROWS:,} rows")
        if row.width > MOST_COLUMNS:
            raise past_limit(name, f"over {MOST_COLUMNS:,} columns")
        if not row.blank and any(cells := [cell.strip() for cell in row.cells()]):
            found.append(Row(row.number, cells))
            size += row.width
        if len(found) >= OPENING_ROWS or size > 4 * MOST_COLUMNS:
            break
        if size > OPENING_CELLS and sum(map(is_number, found[-1].lead[-50:])) > 1 < len(found):
            break
    if not found:
        raise InputError(f"{name} is empty.", "Check that it is the right file.")
    return found


def find_table(name: str, rows: Rows, separator: str = "") -> RowGrid:
    first = opening(name, rows())
    at = _header_position([row.lead for row in first])
    top, body = first[at], [row.lead for row in first[at + 1 :]]
    header = trimmed(top.lead)
    if (supplied := _supplied_header(header)) is not None:
        grid = RowGrid(name, rows, supplied, top.number - 1, separator)
        grid.headerless, grid.first_row = True, header
        return grid
    _check_corner(name, top.lead, body)
    if _lacks_corner(header, body):
        _check_short_header(name, header)
        header = ["", *header]
    elif head_of(header[0].lstrip("#")) in IDS:
        header[0] = header[0].lstrip("# ")
    if body and _is_second_header(body[0]):
        top, body = first[at + 1], body[1:]
    grid = RowGrid(name, rows, header, top.number, separator)
    grid.first_row = body[0] if body else ()
    if any("CellMiner" in row.lead[0] for row in first[:at]) or has_cell_lines(header):
        mark_cellminer(grid)
    return grid


def _is_second_header(cells: list[str]) -> bool:
    """TCGA's row of units, or the row on which pandas names its index."""
    return cells[0] == "Composite Element REF" or (head_of(cells[0]) in IDS and not any(cells[1:]))


def _supplied_header(first: list[str]) -> list[str] | None:
    """STAR and HTSeq write one sample's counts without a header."""
    if first[0] == "N_unmapped" and len(first) == 4:
        return ["gene", "unstranded", "stranded_first", "stranded_second"]
    if len(first) == 2 and head_of(first[0]) is None and not is_word(first[1]):
        return ["gene", "value"]
    named = len(first) == 3 and kind_of(first[:1]) == "Ensembl genes" and not is_number(first[1])
    if named and first[2].isdecimal():
        return ["gene_id", "gene_name", "value"]
    return None


def _header_position(rows: list[list[str]]) -> int:
    filled = [sum(map(bool, cells)) for cells in rows]
    plain = [at for at, cells in enumerate(rows) if not cells[0].startswith("#")] or [0]
    fullest = max(filled[at] for at in plain)
    usual = Counter(len(rows[at]) for at in plain).most_common(1)[0][0]
    wide = [at for at in plain if filled[at] > 1 and 2 * filled[at] >= min(fullest, usual)]
    first = wide[0] if wide else plain[0]
    full = [at for at in wide if filled[at] >= fullest - 1]
    numeric = {at for at in full if any(map(is_number, rows[at][1:]))}
    data = min((at for at in numeric if at > first and len(rows[at]) >= usual), default=None)
    # A title may be as wide as the table, so look on as far as the first row of numbers.
    leading = [at for at in full if (filled[at] > filled[first] if data is None else at <= data)]
    named = [at for at in leading if rows[at][0] and head_of(rows[at][0]) in IDS]
    words = [at for at in leading if at == first or at not in numeric]
    cornerless = [at for at in words if not rows[at][0] and len(set(rows[at])) > filled[at]]
    fitting = words if len(rows[first]) < usual - 1 else []
    if first in full and rows[first][0] and head_of(rows[first][0]) in IDS:
        return first
    if found := named or cornerless or fitting:
        return found[0]
    if fullest == 2:
        # Under one sample's name, the first features may be blank and so look like titles.
        above = [at for at in plain if at < first and (len(rows[at]) == 1 or not rows[at][0])]
        if above and _heads_the_next(rows[above[-1]], rows[first], fullest):
            return above[-1]
    return first - 1 if first and _heads_the_next(rows[first - 1], rows[first], fullest) else first


def _heads_the_next(above: list[str], row: list[str], fullest: int) -> bool:
    """Whether what passed for a comment or a title is the header, as in "#gene,P1" or ",P1"."""
    numbers = any(map(is_number, row[1:]))
    if above[0].startswith("#"):
        return numbers and head_of(above[0]) in IDS and len(above) == len(row)
    return fullest == 2 and (numbers or not above[0])


def _check_corner(name: str, top: list[str], body: list[list[str]]) -> None:
    """Refuse a header whose first cell might name either the ids or the first values."""
    if not body or head_of(top[0]) in IDS:
        return
    if len(top) > 1 and not any(top[1:]) and any(map(is_number, body[0][1:])):
        raise InputError(
            f"{name} begins with '{some(top[:1])}', which could be a sample or a feature.",
            "Begin with a header such as 'feature,SAMPLE', with the sample's id.",
        )
    if all(len(cells) == len(top) + 1 and not cells[-1] for cells in body):
        raise InputError(
            f"The rows of {name} have one cell more than its header, and it is blank, so "
            f"'{some(top[:1])}' could name the first column or the second.",
            "Begin the header with 'feature' or 'sample', over the ids.",
        )


def _check_short_header(name: str, header: list[str]) -> None:
    """Refuse a header that may have lost its last name, which would shift every other name.

    In R's short header, the first name is of the same kind as the rest.
    """
    first, others = header[0], header[1:]
    if head_of(first) in IDS or others[:1] in (["V2"], ["X2"]):
        return
    if _ID_TITLE.fullmatch(first) or _stands_out(first, others):
        raise InputError(
            f"The header of {name} has one name fewer than its rows have cells, and "
            f"'{some([first])}' could name the column of ids or the first column of values.",
            "Add the name that is missing. If it is that of the ids, use 'feature' or 'sample'.",
        )


def _stands_out(first: str, others: list[str]) -> bool:
    """Whether `first` lacks something that nearly all the other names have in common."""

    def differs(trait: Callable[[str], object]) -> bool:
        counts = Counter(map(trait, others))
        return max(counts.values(), default=0) > 0.9 * len(others) and trait(first) not in counts

    # Two names may start alike by chance, as T1 and T2 do after N1.
    if len(others) > 2 and differs(_stem):
        return True
    if first != first.upper() and sum(map(str.isupper, others)) > 0.9 * len(others):
        return True
    # Gene symbols differ in form: some have digits and some have none.
    if is_plainly_feature(first) or (first.isupper() and look_like_features([first, *others])):
        return False
    return differs(_form) or (not _has_digit(first) and differs(_has_digit))


def _stem(name: str) -> str:
    """Give what comes before the first digit or mark: `GSM` for `GSM12`."""
    return re.split(r"[\W\d_]", name, maxsplit=1)[0]


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _form(name: str) -> str:
    """Reduce each run of letters, and of digits, to one: `GSM12` and `P3` are both `a9`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", name))


def _lacks_corner(header: list[str], body: list[list[str]]) -> bool:
    """Whether this is R's header, which gives the row names no name."""
    widths = Counter(len(cells) for cells in body)
    if not body or not header[0] or widths.most_common(1)[0][0] != len(header) + 1:
        return False
    if head_of(header[0]) in IDS and not (
        body[0][0].isdecimal() or is_word(body[0][-len(header) :][0])
    ):
        return False
    return 2 * sum(bool(cells[-1]) for cells in body) > len(body)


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
