"""Delimited text: finds the separator, and splits lines into rows.

`pyarrow.csv` needs a rectangle with a known header. Real files have titles, comments and short
headers, and a refusal must name its line. So rows are found here, and Arrow splits their values.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from concord_contracts.errors import InputError
from concord_registry.readers.cells import is_number
from concord_registry.readers.header import OPENING_ROWS, find_table
from concord_registry.readers.limits import LONGEST_LINE, MAX_COLUMNS, MAX_ROWS, past_limit
from concord_registry.readers.rows import Row, RowGrid
from concord_registry.readers.text import lines

# The second group is tried only if nothing in the first splits most lines.
SEPARATORS = ("\t;,", "| ")
MAX_QUOTED_LINES = 100
SNIFFED_CHARACTERS, SNIFFED_CELLS = 2_000_000, 50


def read_delimited(path: Path) -> RowGrid:
    separator = _separator(path)
    return find_table(path.name, partial(rows_of, path, separator), separator)


def rows_of(path: Path, separator: str) -> Iterator[Row]:
    return split(path.name, lines(path), separator)


def split(name: str, text: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield a row for each line, or for several lines where a quoted cell spans them."""
    numbered = enumerate(text, 1)
    for number, line in numbered:
        if separator == " ":
            line = line.strip()
        comment_with_stray_quote = line.startswith("#") and line.count('"') % 2
        if '"' not in line or comment_with_stray_quote:
            yield Row(number, [], _single_spaced(line, separator), separator)
            continue
        if len(line) > MAX_COLUMNS and line.count(separator) > MAX_COLUMNS:
            raise past_limit(name, f"over {MAX_COLUMNS:,} columns")
        row = _quoted(number, line, separator)
        following = islice(numbered, MAX_QUOTED_LINES - 1)
        while row is None:
            more = next(following, None)
            if more is None or len(line) > LONGEST_LINE:
                raise InputError(
                    f"In {name}, row {number} opens a quotation mark that does not close.",
                    "Correct that row, or copy the file again if it is truncated.",
                )
            line += "\n" + more[1]
            row = _quoted(number, line, separator)
        yield row


def _quoted(number: int, line: str, separator: str) -> Row | None:
    """Split a line as far as its last quotation mark. Return None if a quoted cell is open."""
    cut = line.find(separator, line.rfind('"'))
    lead, rest = (line, None) if cut < 0 else (line[:cut], line[cut + 1 :])
    # The reader takes the second line only to go on with an open cell.
    reader = csv.reader([lead, ""], delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    if reader.line_num > 1:
        return None
    return Row(number, cells, rest and _single_spaced(rest, separator), separator)


def _single_spaced(line: str, separator: str) -> str:
    return re.sub(" +", " ", line.strip()) if separator == " " else line


def _separator(path: Path) -> str:
    """Return the best separator of the first lines, or else the one that most of them hold."""
    sample, size = [], 0
    for line in islice(lines(path), MAX_ROWS):
        if line.strip() and not line.startswith("#"):
            sample.append(re.sub(r'"[^"]*"', "q", line).strip(" "))
            size += len(line)
        if len(sample) >= OPENING_ROWS or (size > SNIFFED_CHARACTERS and len(sample) > 4):
            break
    for group in SEPARATORS:
        ranks = {separator: _rank(sample, separator) for separator in group}
        best = max(group, key=ranks.__getitem__)
        if ranks[best][0]:
            return best
    return max(SEPARATORS[0][::-1], key=lambda mark: sum(mark in line for line in sample))


def _rank(sample: list[str], separator: str) -> tuple[bool, bool, int, int]:
    """Rank a separator by: used on most lines, constant width, numeric cells, usual-width lines.

    Constant width comes before numeric cells. A mark that makes lists within cells yields many
    numbers, but does not split the header.
    """
    counts = [count for line in sample if (count := line.count(separator))]
    if not counts or 2 * len(counts) < len(sample):
        return False, False, 0, 0
    cells = (
        cell for line in sample for cell in line.split(separator, SNIFFED_CELLS)[:SNIFFED_CELLS]
    )
    usual_width = Counter(counts).most_common(1)[0][1]
    return True, usual_width == len(sample), sum(map(is_number, cells)), usual_width
