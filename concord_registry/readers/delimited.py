"""Splits lines of text into cells, and finds what separates them."""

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
from concord_registry.readers.limits import LONGEST_LINE, MOST_COLUMNS, MOST_ROWS, past_limit
from concord_registry.readers.rows import Row, RowGrid
from concord_registry.readers.text import lines

SEPARATORS = ("\t;,", "| ")
MOST_QUOTED_LINES = 100
SNIFFED_CHARACTERS, SNIFFED_CELLS = 2_000_000, 50


def read_delimited(path: Path) -> RowGrid:
    separator = _separator(path)
    return find_table(path.name, partial(rows_of, path, separator), separator)


def rows_of(path: Path, separator: str) -> Iterator[Row]:
    return split(path.name, lines(path), separator)


def split(name: str, text: Iterable[str], separator: str) -> Iterator[Row]:
    """Only the part of a line up to its last quote goes through the slower `csv`."""
    numbered = enumerate(text, 1)
    for number, line in numbered:
        if separator == " ":
            line = line.strip()
        if '"' not in line or (line.startswith("#") and line.count('"') % 2):
            yield Row(number, [], _single_spaced(line, separator), separator)
            continue
        if len(line) > MOST_COLUMNS and line.count(separator) > MOST_COLUMNS:
            raise past_limit(name, f"over {MOST_COLUMNS:,} columns")
        for _ in range(MOST_QUOTED_LINES):
            row = _quoted(number, line, separator)
            ended = row is not None or len(line) > LONGEST_LINE
            if ended or (following := next(numbered, None)) is None:
                break
            line += "\n" + following[1]
        if row is None:
            raise InputError(
                f"In {name}, row {number} opens a quotation mark that does not close.",
                "Correct that row, or copy the file again if it is truncated.",
            )
        yield row


def _quoted(number: int, line: str, separator: str) -> Row | None:
    """Give None while a quoted cell is still open."""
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
    sample, size = [], 0
    for line in islice(lines(path), MOST_ROWS):
        if line.strip() and not line.startswith("#"):
            sample.append(re.sub(r'"[^"]*"', "q", line).strip(" "))
            size += len(line)
        if len(sample) >= OPENING_ROWS or (size > SNIFFED_CHARACTERS and len(sample) > 4):
            break
    for group in SEPARATORS:
        merits = {separator: _merit(sample, separator) for separator in group}
        best = max(group, key=merits.__getitem__)
        if merits[best][0]:
            return best
    return max(SEPARATORS[0][::-1], key=lambda mark: sum(mark in line for line in sample))


def _merit(sample: list[str], separator: str) -> tuple[bool, bool, int, int]:
    """Whether it splits most lines, and all alike; the numbers that it frees; the lines alike.

    A mark that makes lists within cells frees many numbers, but leaves the header whole.
    """
    counts = [count for line in sample if (count := line.count(separator))]
    if not counts or 2 * len(counts) < len(sample):
        return False, False, 0, 0
    cells = (
        cell for line in sample for cell in line.split(separator, SNIFFED_CELLS)[:SNIFFED_CELLS]
    )
    alike = Counter(counts).most_common(1)[0][1]
    return True, alike == len(sample), sum(map(is_number, cells)), alike
