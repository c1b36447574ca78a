"""Works out where a table keeps its samples, its features and its values."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypeAlias

from concord_contracts.errors import InputError, some
from concord_contracts.readers import Grid
from concord_registry.cohorts.cells import is_number, is_word
from concord_registry.cohorts.heads import IDS, VALUES, Head, head_of, is_row_numbers
from concord_registry.cohorts.ids import Matcher
from concord_registry.cohorts.naming import look_like_features
from concord_registry.cohorts.opening import MOST_LONG_ROWS, MOST_ROWS

Shape: TypeAlias = Literal["features as rows", "samples as rows", "long"]
CLEAR_LEAD = 4
_SUFFIXES = re.compile(
    r"(?:[._-]?(?:ReadsPerGene\.out|rna_seq\.augmented_star_gene_counts)|[._](?:genes|isoforms)"
    r"\.results|[._]quant(?:\.genes)?|\.htseq)?(?:\.(?:csv|tsv|txt|tab|sf|counts|xlsx?|parquet))*"
    r"(?:\.(?:gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Expected:
    """What the caller knows. Of a file with both, `unit` picks `counts` or `abundance` (TPM)."""

    features: Matcher
    samples: Collection[str] = ()
    unit: object = "abundance"
    # For a description, where a stated guess is of more use than a refusal.
    guess: bool = False


@dataclass(frozen=True)
class Layout:
    """Ids along the rows, and along the value `columns`; a long table has both along its rows."""

    shape: Shape
    samples: Sequence[str]
    features: tuple[str, ...]
    columns: Sequence[int]
    notes: list[str] = field(default_factory=list)


@lru_cache(maxsize=8)
def _known(header: tuple[str, ...]) -> dict[int, Head]:
    return {at: head for at, name in enumerate(header) if (head := head_of(name))}


def find_layout(grid: Grid, name: str, path: Path | None, expected: Expected) -> Layout:
    heads = _known(tuple(grid.header[: grid.described_by or None]))
    return _long(grid, name, heads, expected) or _Wide(grid, name, path, heads, expected).layout()


def _long(grid: Grid, name: str, heads: dict[int, Head], expected: Expected) -> Layout | None:
    samples = [at for kind in ("sample", "patient") for at in heads if heads[at] == kind]
    features = [at for at in heads if heads[at] == "feature"]
    if not samples or not features or grid.described_by:
        return None
    others = [at for at in range(len(grid.header)) if heads.get(at) in (None, *VALUES)]
    value = _value_column(name, heads, expected) if len(others) != 1 else others[0]
    if value is None:
        return None
    text = grid.text([samples[0], *features], MOST_LONG_ROWS)
    if len(others) == 1 and not any(map(is_word, text[samples[0]])) and value not in heads:
        # Two samples, one of which is called "sample".
        if any("." in cell for cell in text[samples[0]]):
            return None
    ids = max(features, key=lambda at: _hits(expected.features, tuple(set(text[at]))))
    return Layout("long", text[samples[0]], tuple(text[ids]), [value])


def _value_column(name: str, heads: dict[int, Head], expected: Expected) -> int | None:
    """Pick among columns that measure one sample in several units."""
    values = {at: head for at, head in heads.items() if head in VALUES}
    fitting = [at for at, head in values.items() if head == expected.unit]
    if len(values) > 1 and len(fitting) != 1:
        raise InputError(
            f"{name} has several columns of values, and it is not clear which is meant.",
            "Keep only the one in the units of the signature's reference.",
        )
    return next(iter(fitting or values), None)


def _hits(matcher: Matcher, ids: tuple[str, ...]) -> int:
    return len(matcher.match(ids).columns) if matcher.wanted else 0


class _Wide:
    """A matrix. `_labels` are its columns of ids or annotation, and `_ids` those that may be ids."""

    def __init__(
        self, grid: Grid, name: str, path: Path | None, heads: dict[int, Head], expected: Expected
    ) -> None:
        self._grid, self._name, self._path = grid, name, path
        self._heads, self._expected, self._notes = heads, expected, list[str]()
        named = {at for at, head in heads.items() if head in IDS}
        self._text = text = grid.text({0, *named}, MOST_ROWS)
        if len(grid.header) < 2 or not text[0]:
            raise InputError(
                f"{name} holds no values: its header is {some(grid.header)}, with "
                f"{len(text.get(0, []))} row(s) below.",
                "Give a table with ids in its first row and column, and numbers between.",
            )
        self._wordy = {at for at, cells in text.items() if any(map(is_word, cells))}
        named = {at for at in named if self._holds_ids(at)}
        if not any(grid.header[at] for at in named) or (
            text[0] and all(map(str.isdecimal, text[0])) and not grid.header[0]
        ):
            named.add(0)
        self._labels = named | self._wordy | {at for at in heads if heads[at] == "annotation"}
        self._labels |= {at for at in text if not grid.header[at] and not any(text[at])}
        if grid.described_by:
            self._labels = set(range(grid.described_by))
        ids = [at for at in sorted(named | self._wordy) if at in self._labels and any(text[at])]
        self._numbered = is_row_numbers(grid.header[0], text[0])
        self._ids = [at for at in ids if at or not self._numbered] or [0]

    def _holds_ids(self, at: int) -> bool:
        """A column of numbers that is merely called "sample" or nothing is one of values."""
        if at == 0 or at in self._wordy:
            return True
        cells = self._text[at]
        if not self._grid.header[at] or any("." in c and not c.endswith(".0") for c in cells):
            return False
        return self._heads[at] == "feature" or not any(
            self._heads.get(other) == "feature" for other in self._wordy
        )

    def layout(self) -> Layout:
        by_feature = self._grid.described_by or self._rows_are_features()
        return self._features_as_rows() if by_feature else self._samples_as_rows()

    def _rows_are_features(self) -> bool:
        header, wanted = tuple(self._grid.header), self._expected.features
        samples = set(self._expected.samples)
        rows = [tuple(self._text[at]) for at in self._ids if at or not self._numbered] or [()]
        down = max((wanted.match(ids).found for ids in rows), key=len) if wanted.wanted else []
        across = wanted.match(header).found if wanted.wanted else []
        if samples:
            down = down + list(samples.intersection(header))
            across = across + list(max((samples.intersection(ids) for ids in rows), key=len))
        said = {self._heads.get(at) for at in self._ids} & {"feature", "sample", "patient"}
        declared = None if not said or ("feature" in said and len(said) > 1) else "feature" in said
        # Samples that are merely numbered can pass for Entrez ids, so names count first.
        named = [sum(not name.isdecimal() for name in found) for found in (down, across)]
        if (lead := _leader(*named)) is not None:
            return lead
        if (
            lead := _leader(any(map(look_like_features, rows)), look_like_features(header))
        ) is not None:
            return lead
        if declared is not None:
            return declared
        if len(header) - len(self._labels) == 1 and any(h in VALUES for h in self._heads.values()):
            return True
        if {"counts", "abundance"} <= set(self._heads.values()):
            return True
        lead = _leader(len(down), len(across))
        # The numbers 1 to 500 match many Entrez ids by chance, so they prove nothing.
        if lead is not None and not (
            down and across and _counts_up(rows[0] if lead else header[1:])
        ):
            return lead
        if not self._expected.guess:
            raise Unoriented(self._name, rows[0], header[1:], bool(down or across))
        self._notes.append(
            "Nothing says which way round it is, so the longer side is taken for features."
        )
        return len(self._text[0]) >= len(header)

    def _features_as_rows(self) -> Layout:
        header, at = self._grid.header, self._feature_column()
        features = tuple(self._text[at])
        columns = self._value_columns()
        self._check_header(at, features, columns)
        samples = [header[column] for column in columns]
        if not self._grid.described_by and (value := self._only_sample(columns)) is not None:
            if len(columns) > 1:
                self._notes.append(f"Its values are those of the column {header[value]}.")
            columns, samples = [value], [self._own_name()]
        return Layout("features as rows", samples, features, columns, self._notes)

    def _feature_column(self) -> int:
        """Of probes and their genes, take the probes: the map says which of them count."""
        wanted = self._expected.features
        matches = {at: wanted.match(tuple(self._text[at])) for at in self._ids}
        most = max(len(match.columns) for match in matches.values())
        if not most:
            return next(
                (at for at in self._ids if self._heads.get(at) in IDS or at == 0), self._ids[0]
            )
        merits = {
            at: (len(match.positions) <= len(match.columns), len(match.columns))
            for at, match in matches.items()
            if 2 * len(match.columns) >= most
        }
        return max(merits, key=merits.__getitem__)

    def _value_columns(self) -> list[int]:
        """Words at either end are annotation. Between samples they are a fault, to be named."""
        header = self._grid.header
        columns = [at for at in range(len(header)) if at not in self._labels]
        if self._grid.described_by or not columns:
            return columns or [len(header) - 1][: len(header) - 1 not in self._ids[:1]]
        unknown = sorted(at for at in self._wordy if at not in self._heads and at != 0)
        inner = [at for at in unknown if columns[0] < at < columns[-1]]
        if outer := [header[at] for at in unknown if at not in inner]:
            self._notes.append(f"Columns without numbers are not samples: {some(outer)}.")
        return sorted(columns + inner)

    def _check_header(self, at: int, features: tuple[str, ...], columns: list[int]) -> None:
        header = self._grid.header
        if header[at] and self._heads.get(at) in IDS and header[at] in features:
            raise InputError(
                f"{self._name} repeats its header in {self._grid.place(features.index(header[at]))}"
                ", so it seems to be several tables, one below another.",
                "Give each as a file of its own.",
            )
        names = [header[column] for column in columns]
        if at not in self._heads and names and all(map(is_number, names)):
            if any("." in n for n in names) or _hits(self._expected.features, (header[at],)):
                raise InputError(
                    f"{self._name} has no header: its first row is {some(header)}.",
                    "Add a first row that names the samples.",
                )

    def _only_sample(self, columns: list[int]) -> int | None:
        """Give the column to read if the columns are named for units, not for samples."""
        heads = {at: self._heads[at] for at in columns if self._heads.get(at) in VALUES}
        if len(heads) == len(columns) or {"counts", "abundance"} <= set(heads.values()):
            return _value_column(self._name, heads, self._expected)
        star = "stranded_first" in self._grid.header
        return next(iter(heads), None) if star else None

    def _own_name(self) -> str:
        """Name a lone sample for its file, or for the folder where the file's name is the tool's."""
        if self._path is None:
            return "sample 1"
        stem = _SUFFIXES.sub("", self._path.name)
        generic = stem in ("", "quant", "quant.genes", "abundance")
        return self._path.absolute().parent.name if generic else stem

    def _samples_as_rows(self) -> Layout:
        header, wanted = self._grid.header, self._expected.features
        # A wanted feature is read even if it holds only words, so that they are named.
        skipped = self._labels.difference(wanted.match(tuple(header)).positions)
        if 0 not in skipped and 0 in self._wordy and len(self._ids) == 1:
            skipped.add(0)
        ids = [at for at in (*self._ids, 0) if at in skipped]
        if not ids and len(self._text[0]) > 1:
            raise InputError(
                f"{self._name} has no column of sample ids.", "Add one, named 'sample'."
            )
        known = set(self._expected.samples)

        def merit(at: int) -> tuple[int, bool, bool, bool]:
            cells, head = self._text[at], self._heads.get(at)
            distinct = len(set(cells)) == len(cells)
            counted = at == 0 and (self._numbered or (not header[0] and cells[0].isdecimal()))
            named = head in ("sample", "patient") or (head == "id" and not counted)
            return (
                len(known.intersection(cells)),
                head == "sample" and (distinct or at == 0),
                named,
                not counted,
            )

        samples = self._text[max(ids, key=merit)] if ids else [self._own_name()]
        columns = [at for at in range(len(header)) if at not in skipped]
        features = tuple([header[at] for at in columns])
        return Layout("samples as rows", samples, features, columns, self._notes)


class Unoriented(InputError):
    """Neither side of a matrix is clearly its features."""

    def __init__(
        self, name: str, rows: Sequence[str], columns: Sequence[str], matched: bool
    ) -> None:
        self.found = f"rows {some(rows, 3)} and columns {some(columns, 3)}"
        self.matched = matched
        super().__init__(
            f"Cannot tell whether the rows of {name} are features or samples: it has {self.found}.",
            "Name its first column 'feature' or 'sample'.",
        )


def _leader(down: int, across: int) -> bool | None:
    if max(down, across) == 0 or max(down, across) < CLEAR_LEAD * min(down, across):
        return None
    return down > across


def _counts_up(ids: Sequence[str]) -> bool:
    return all(name.isdecimal() and len(name) < 9 for name in ids) and max(
        map(int, ids)
    ) <= 2 * len(ids)
