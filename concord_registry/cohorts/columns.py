"""Tells a matrix's columns of ids and annotation from its columns of values."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.readers import Grid
from concord_registry.cohorts.column_names import IDS, Head, is_row_numbers
from concord_registry.cohorts.id_forms import is_plainly_feature
from concord_registry.cohorts.ids import Matcher
from concord_registry.readers.cells import is_number, is_word
from concord_registry.readers.limits import MOST_ROWS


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
