"""Tells a matrix's columns of ids and annotation from its columns of values."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.readers import Grid
from concord_registry.cohorts.features import Matcher
from concord_registry.readers.cells import is_number, is_word
from concord_registry.readers.labels import (
    IDS,
    VALUES,
    Head,
    is_plainly_feature,
    is_row_numbers,
    is_tally,
    look_like_features,
    look_like_samples,
)
from concord_registry.readers.limits import MOST_ROWS
from concord_registry.readers.rows import RowGrid

CLEAR_LEAD = 4
MANY = 10


def groups_rows(cells: Sequence[str], features: Sequence[str]) -> bool:
    """Whether a column called "sample" or "case" holds a long table's ids, and not counts."""
    names, distinct = set(cells), len(set(features))
    if any(map(is_word, names)):
        return True
    # Each further sample repeats some features, and no long table is nearly all gaps.
    crossed = len(cells) - distinct >= len(names) - 1 and 20 * len(cells) >= len(names) * distinct
    return crossed and all(map(str.isdecimal, names))


class Columns:
    """`labels` are the columns that hold no values, and `ids` those that may hold the rows' ids."""

    def __init__(self, grid: Grid, name: str, heads: dict[int, Head]) -> None:
        self.name, self.header, self.heads = name, grid.header, heads
        named = {at for at, head in heads.items() if head in IDS}
        # After a column that only numbers the rows, the ids come second.
        second = {1} - named if len(grid.header) > 1 and not grid.header[0] else set()
        self.text = text = grid.text({0, *second, *named}, MOST_ROWS)
        if len(grid.header) < 2 or not text[0]:
            raise InputError(
                f"{name} holds no values: its header is '{some(grid.header)}', with "
                f"{len(text.get(0, []))} row(s) below.",
                "Give a table with ids in its first row and column, and numbers between.",
            )
        self.numbered = is_row_numbers(grid.header[0], text[0])
        self.wordy = {at for at, cells in text.items() if any(map(is_word, cells))}
        if second and self.numbered and any(re.fullmatch(r"0\d+", cell) for cell in text[1]):
            self.wordy.add(1)
        elif second and not self.numbered and any(map(is_number, text[1])):
            self.wordy.discard(1)
        named = {at for at in named if self._holds_ids(at)}
        measured = self._decimal(0) or is_plainly_feature(grid.header[0])
        if not any(grid.header[at] for at in named) and not measured:
            named.add(0)
        empty = {at for at in text if not grid.header[at] and not any(text[at])}
        annotation = {at for at, head in heads.items() if head == "annotation"}
        empty |= self._blank_annotation() - heads.keys()
        self.labels = set(range(grid.described_by)) or named | self.wordy | annotation | empty
        ids = [at for at in sorted((named | self.wordy) & self.labels) if any(text[at])]
        self.ids = [at for at in ids if at or not self.numbered] or [0]

    def _blank_annotation(self) -> set[int]:
        """Give the columns without a number that lie among the leading columns of words."""
        leading = list(takewhile(self._holds_no_values, range(len(self.header))))
        last = max(self.wordy.intersection(leading), default=0)
        return {at for at in leading[1:last] if at in self.text} - self.wordy

    def _holds_no_values(self, at: int) -> bool:
        if at == 0 or self.heads.get(at) in (*IDS, "annotation"):
            return True
        return at in self.text and not any(map(is_number, self.text[at]))

    def _decimal(self, at: int) -> bool:
        """Whether it holds fractions, which no id is."""
        marked = ("," in cell or "." in cell.removesuffix(".0") for cell in self.text[at])
        return at not in self.wordy and any(marked)

    def _holds_ids(self, at: int) -> bool:
        """A column of numbers that is merely called "sample", or nothing, is one of values."""
        if at == 0 or at in self.wordy:
            return True
        if not self.header[at] or self._decimal(at):
            return False
        beside_genes = any(self.heads.get(other) == "feature" for other in self.wordy)
        return self.heads[at] == "feature" or not beside_genes

    def restore_samples(self, features: Sequence[str]) -> None:
        """Once rows are known to be features, a column of counts called "Case" is a sample."""
        for at in list(self.ids):
            named = at and self.heads.get(at) in ("sample", "patient")
            if named and not groups_rows(self.text[at], features):
                self.ids.remove(at)
                self.labels.remove(at)

    def of_features(self, wanted: Matcher) -> int:
        """Of probes and their genes, take the probes: the map says which of them count."""
        matches = {at: wanted.match(tuple(self.text[at])) for at in self.ids}
        most = max(len(match.columns) for match in matches.values())
        if not most:
            usable = [at for at in self.ids if not self._is_category(at)]
            if not usable:
                first = self.ids[0]
                raise InputError(
                    f"{self.name} has no column of feature ids: '{quoted(self.header[first])}' "
                    f"has only the values {some(dict.fromkeys(self.text[first]))}.",
                    "Add a column named 'feature', with each row's own id.",
                )
            return next((at for at in usable if at == 0 or self.heads.get(at) in IDS), usable[0])
        merits = {
            at: (len(match.positions) <= len(match.columns), len(match.columns))
            for at, match in matches.items()
            if 2 * len(match.columns) >= most
        }
        return max(merits, key=merits.__getitem__)

    def _is_category(self, at: int) -> bool:
        """Whether a column that is not named for features gives most rows a shared value."""
        cells = self.text[at]
        return self.heads.get(at) != "feature" and 2 * len(set(cells)) < len(cells)

    def of_samples(self, among: Collection[int], known: Collection[str]) -> int | None:
        """Prefer the ids that are `known`, then a column named for them, then the first."""
        expected = set(known)

        def merit(at: int) -> tuple[int, bool, bool, bool]:
            cells, head = self.text[at], self.heads.get(at)
            counted = at == 0 and (self.numbered or (not self.header[0] and cells[0].isdecimal()))
            # Beside a column of patients, "sample" may be a kind of sample.
            coded = len(set(cells)) == len(cells) and any(map(str.isdecimal, "".join(cells)))
            sample = head == "sample" and (at == 0 or coded)
            named = head in ("sample", "patient", "id") and not counted
            return len(expected.intersection(cells)), sample, named, not counted

        ids = [at for at in self.ids if self.heads.get(at) != "annotation"]
        best = max((at for at in (*ids, 0) if at in among), key=merit, default=None)
        unnamed = not self.header[0] and self.text[0][0].isdecimal()
        if best and unnamed and not self.numbered and not any(merit(best)[:3]):
            raise two_id_columns(self.name, self.header[best])
        return best


def two_id_columns(name: str, other: str) -> InputError:
    return InputError(
        f"The sample ids of {name} could be in its first column or '{quoted(other)}'.",
        "Name the right one 'sample'.",
    )


class UnorientedError(InputError):
    """Neither side is clearly the features. `matched` says whether any expected id was there."""

    found = ""
    matched = False


def rows_are_features(table: Columns, wanted: Matcher, samples: Collection[str]) -> bool:
    header, known = tuple(table.header), set(samples)
    rows = [tuple(table.text[at]) for at in table.ids if at or not table.numbered] or [()]
    down, across = [], []
    if wanted.known:
        down = max([wanted.match(ids).found for ids in rows], key=len)
        across = wanted.match(header).found
    if known:
        down = down + [sample for sample in header if sample in known]
        across = across + max([list(known.intersection(ids)) for ids in rows], key=len)
    for verdict in _verdicts(table, rows, down, across, len(wanted.known)):
        if verdict is not None:
            return verdict
    found = f"rows {some(rows[0] or table.text[0], 3)} and columns {some(header[1:], 3)}"
    error = UnorientedError(
        f"Cannot tell whether the rows of {table.name} are features or samples: it has {found}.",
        "Name its first column 'feature' or 'sample'.",
    )
    error.found, error.matched = found, bool(down or across)
    raise error


def _verdicts(
    table: Columns, rows: list[tuple[str, ...]], down: list[str], across: list[str], expected: int
) -> Iterator[bool | None]:
    """Weigh the evidence, the strongest first. `down` and `across` are the expected ids found."""
    # Samples that are merely numbered can pass for Entrez ids, so names count first.
    yield _leader(*(len(found) - sum(map(str.isdecimal, found)) for found in (down, across)))
    yield _leader(any(map(look_like_features, rows)), look_like_features(table.header))
    yield _leader(look_like_samples(table.header[1:]), any(map(look_like_samples, rows)))
    lead = _leader(len(down), len(across))
    by_chance = lead is not None and _counts_up(rows[0] if lead else table.header[1:])
    yield lead if max(len(down), len(across)) >= max(expected / 2, MANY) and not by_chance else None
    said = {table.heads.get(at) for at in table.ids}
    yield _leader("feature" in said, not said.isdisjoint({"sample", "patient"}))
    units = [head for head in table.heads.values() if head in VALUES]
    yield True if units and len(table.header) - len(table.labels) < len(units) + 3 else None
    yield None if down and across and by_chance else lead


def _leader(down: int, across: int) -> bool | None:
    if max(down, across) == 0 or max(down, across) < CLEAR_LEAD * min(down, across):
        return None
    return down > across


def _counts_up(ids: Sequence[str]) -> bool:
    """The numbers 1 to 500 match many Entrez ids by chance, so they prove nothing."""
    return all(n.isdecimal() and len(n) < 9 and int(n) <= 2 * len(ids) for n in ids)


def check_header(grid: Grid, table: Columns, at: int, columns: list[int], wanted: Matcher) -> None:
    """`at` is the column of feature ids, and `columns` are the samples'."""
    name, corner, ids = table.name, table.header[at], table.text[at]
    named = corner and table.heads.get(at) in IDS
    if corner in ids and (named or _starts_again(ids, ids.index(corner))):
        raise InputError(
            f"{name} repeats its header in {grid.place(ids.index(corner))}, so it seems to be "
            "several tables, one below another.",
            "Give each as a file of its own.",
        )
    samples = [table.header[column] for column in columns]
    if table.heads.get(at) not in IDS and _are_values(samples, corner, ids, wanted):
        raise InputError(
            f"{name} seems to have no header: its first row is {some(table.header)}.",
            "Add a first row that names the samples. If this one does, start it with 'feature'.",
        )
    if isinstance(grid, RowGrid) and columns and ids[0] and not wanted.match((ids[0],)).columns:
        if grid.headerless:
            _check_headerless(name, grid.first_row, ids)
        elif grid.first_row:
            _check_one_header(name, table.header, grid.first_row, columns)


def _starts_again(ids: list[str], row: int) -> bool:
    """Whether most ids above a row come again below it."""
    above = set(ids[:row])
    return len(above) > 1 and len(above.intersection(ids[row:])) > 0.9 * len(above)


def _check_one_header(name: str, top: list[str], below: Sequence[str], columns: list[int]) -> None:
    cells = [below[column] for column in columns]
    if all(map(is_word, cells)) and len(set(cells)) == len(cells):
        raise InputError(
            f"{name} has two rows that could be its header: '{some(top, 3)}' and "
            f"'{some(below, 3)}'.",
            "Keep the one that names the samples.",
        )


def _check_headerless(name: str, first: Sequence[str], ids: list[str]) -> None:
    """A first row such as "Marker,1001" is more likely a header than a gene and its count."""
    measured = first[0].isupper() and is_number(first[-1]) and not first[-1].isdecimal()
    if not (measured or is_plainly_feature(first[0]) or any(map(is_tally, ids))):
        raise InputError(
            f"{name} begins with '{some(first)}', which could be its header or a feature.",
            "Begin with a header such as 'feature,SAMPLE', with the sample's id.",
        )


def _are_values(samples: list[str], corner: str, ids: list[str], wanted: Matcher) -> bool:
    """Whether the first row is a feature and its values. Whole numbers may also be sample ids."""
    if not samples or not all(map(is_number, samples)):
        return False
    feature = corner.isupper() or is_plainly_feature(corner) or wanted.match((corner,)).columns
    return not all(map(str.isdecimal, samples)) or bool(feature) or any(map(is_tally, ids))
