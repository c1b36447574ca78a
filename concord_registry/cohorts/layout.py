"""Works out where a table keeps its samples, its features and its values.

`find_layout` applies these rules in order:

1. A table with columns named for samples and for features, and one column of values, is long.
2. If the format says that rows are features, as GCT does, they are.
3. Otherwise `columns.rows_are_features` orients the table.
4. With features as rows, each column of numbers is a sample. But columns named for units, such as
   "TPM" and "counts", are all of one sample, which takes the file's name. If each sample has
   several units, the one that the signature takes is read.
5. A table whose features repeat for each value of another id column is long after all.
6. With samples as rows, each column of numbers is a feature. Of DepMap's rows, only the default
   entry for each model is read.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypeAlias

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.readers import Combine, Grid, Unit
from concord_registry.cohorts.columns import (
    Columns,
    UnorientedError,
    check_header,
    holds_long_table_samples,
    rows_are_features,
)
from concord_registry.cohorts.features import Matcher, how_to_combine
from concord_registry.readers.cells import is_word
from concord_registry.readers.labels import VALUES, ColumnKind, column_kind, split_unit
from concord_registry.readers.limits import MAX_LONG_ROWS, MAX_ROWS

Shape: TypeAlias = Literal["features as rows", "samples as rows", "long"]
LOGGED: Set[Unit] = frozenset({"logged"})
# What quantifiers call the file in each sample's folder. Genes come before transcripts.
QUANTIFIER_FILES = ("quant.genes.sf", "quant.sf", "abundance.tsv", "ReadsPerGene.out.tab")
DEPMAP_ID, DEPMAP_DEFAULT = "ModelID", "IsDefaultEntryForModel"
_SUFFIXES = re.compile(
    r"(?:[._-]?(?:ReadsPerGene\.out|rna_seq\.augmented_star_gene_counts)|[._](?:genes|isoforms)"
    r"\.results|[._]quant(?:\.genes)?|\.htseq|[._]stringtie|[._]?gene_abund(?:ances?)?)?"
    r"(?:\.(?:csv|tsv|txt|tab|sf|counts|xlsx?|parquet))*"
    r"(?:\.(?:gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Expected:
    """What the caller expects of a file. `units` decide between its counts and its TPM."""

    features: Matcher
    units: Set[Unit]
    samples: Collection[str] = ()
    # Whether to guess an orientation that is unclear. Only `inspect` does, and it says so.
    guess: bool = False


@dataclass(frozen=True)
class Layout:
    """Where a table's contents are.

    In a matrix, one of `samples` and `features` runs down the rows, and the other along the value
    `columns`. In a long table, both have an item for each row.
    """

    shape: Shape
    samples: Sequence[str]
    features: tuple[str, ...]
    columns: Sequence[int]
    # The column of the rows' ids, if they have any.
    id_column: int | None
    # How a feature's rows combine, and the other ids, such as transcripts, that tell them apart.
    combine: Combine | None
    other_ids: Sequence[Sequence[str]] = ()
    # The names of the columns that were taken for annotation.
    passed_over: Sequence[str] = ()
    # What the values' column is named for, and its name if it was chosen among several.
    unit: ColumnKind | None = None
    chosen: str = ""
    # Where only some rows are samples: those rows, and how many others there are.
    rows: Sequence[int] | None = None
    dropped_rows: int = 0
    guessed: bool = False


@lru_cache(maxsize=8)
def _classified(header: tuple[str, ...]) -> dict[int, ColumnKind]:
    return {at: kind for at, name in enumerate(header) if (kind := column_kind(name))}


def find_layout(grid: Grid, name: str, path: Path | None, expected: Expected) -> Layout:
    """Return the layout of the table in a file called `name`. Raises InputError if in doubt."""
    kinds = _classified(tuple(grid.header[: grid.described_by or None]))
    layout = _long_layout(grid, name, kinds, expected)
    if layout is not None:
        return layout
    table, guessed = Columns(grid, name, kinds), False
    try:
        by_feature = grid.described_by or rows_are_features(
            table, expected.features, expected.samples
        )
    except UnorientedError:
        if not expected.guess:
            raise
        by_feature = len(table.text[0]) >= len(table.header)
        guessed = True
    if not by_feature:
        layout = _samples_as_rows(grid, table, _own_name(path), expected)
    else:
        layout = _features_as_rows(grid, table, _own_name(path), expected)
        layout = layout if grid.described_by else _long_if_stacked(table, layout)
    return replace(layout, guessed=guessed)


def _long_layout(
    grid: Grid, name: str, kinds: dict[int, ColumnKind], expected: Expected
) -> Layout | None:
    """Return the layout of a table whose column names show that it is long, or else None."""
    samples = [at for kind in ("sample", "patient") for at in kinds if kinds[at] == kind]
    features = [at for at in kinds if kinds[at] == "feature"]
    if not samples or not features or grid.described_by:
        return None
    others = [at for at in range(len(grid.header)) if kinds.get(at) in (None, *VALUES)]
    text = grid.text([samples[0], *features], MAX_LONG_ROWS)
    others = [at for at in others if not any(map(is_word, text.get(at, ())))] or others
    value = others[0] if len(others) == 1 else _value_column(name, kinds, expected)
    if value is None:
        return None
    # Take the column that matches most wanted ids. Of probes and their genes, take the probes.
    distinct = {at: tuple(set(text[at])) for at in features}
    found = {at: len(expected.features.match(distinct[at]).columns) for at in features}
    ids = max(features, key=lambda at: (found[at], found[at] and len(distinct[at])))
    if not holds_long_table_samples(text[samples[0]], text[ids]):
        return None
    named, unit = [(grid.header[at], text[at]) for at in features], kinds.get(value)
    combine = how_to_combine(_units(unit, expected), named, [grid.header[value]])
    return Layout("long", text[samples[0]], tuple(text[ids]), [value], ids, combine, unit=unit)


def _units(unit: ColumnKind | None, expected: Expected) -> Set[Unit]:
    """Say what the values are: what their column is named for, or else what the caller takes."""
    return {unit} if unit == "counts" or unit == "abundance" else expected.units


def _wanted_unit(expected: Expected) -> ColumnKind | None:
    """Return the unit to take from a file that has several, unless the signatures disagree."""
    if "counts" not in expected.units:
        return "abundance"
    return "counts" if len(expected.units) == 1 else None


def _value_column(name: str, kinds: dict[int, ColumnKind], expected: Expected) -> int | None:
    """Pick among columns that measure one sample in several units."""
    values = {at: kind for at, kind in kinds.items() if kind in VALUES}
    fitting = [at for at, kind in values.items() if kind == _wanted_unit(expected)]
    if len(values) > 1 and len(fitting) != 1:
        raise InputError(
            f"{name} has several columns of values, and it is not clear which is meant.",
            "Keep only the one in the units of the signature's reference.",
        )
    return next(iter(fitting or values), None)


def _features_as_rows(grid: Grid, table: Columns, own_name: str, expected: Expected) -> Layout:
    name, header, at = table.name, table.header, table.feature_column(expected.features)
    if not grid.described_by:
        table.restore_samples(table.text[at])
    columns, passed = _sample_columns(table, at, bool(grid.described_by))
    samples = [header[column] for column in columns]
    check_header(grid, table, at, columns, expected.features)
    units = {column: kind for column in columns if (kind := table.kinds.get(column)) in VALUES}
    quantified = {"counts", "abundance"} <= set(units.values()) or "stranded_first" in samples
    # Columns that are named for units, not for samples, are all of one sample.
    one_sample = quantified or len(units) == len(columns)
    unit, chosen = None, ""
    value = _value_column(name, units, expected) if one_sample else None
    if value is not None:
        unit = units[value]
        chosen = header[value] if len(columns) > 1 else ""
        samples, columns, passed = [own_name], [value], []
    elif units and not grid.described_by:
        raise InputError(
            f"{name} has a column named for a unit, '{header[min(units)]}', so its columns "
            f"({some(samples)}) do not seem to be samples.",
            "Keep only the column of values, or name each column for its sample.",
        )
    elif by_sample := _in_one_unit(table, columns, expected):
        passed += [header[column] for column in sorted({*columns} - {*by_sample.values()})]
        samples, columns, unit = list(by_sample), list(by_sample.values()), _wanted_unit(expected)
    named = [(header[column], table.text[column]) for column in table.ids]
    combine = how_to_combine(_units(unit, expected), named, [header[column] for column in columns])
    features = tuple(table.text[at]) if combine == "sum" else _without_y_copies(table, at)
    others = [table.text[column] for column in table.ids if column != at]
    return Layout(
        "features as rows", samples, features, columns, at, combine, others, passed, unit, chosen
    )


def _in_one_unit(table: Columns, columns: list[int], expected: Expected) -> dict[str, int]:
    """Return each sample's column, if samples have several, such as `P01_TPM` and `P01_count`."""
    parts = {at: split_unit(table.header[at]) or (table.header[at], None) for at in columns}
    samples = {sample for sample, _ in parts.values()}
    if len(samples) == len({table.header[at] for at in columns}):
        return {}
    wanted = _wanted_unit(expected)
    fitting = [(sample, at) for at, (sample, unit) in parts.items() if unit and unit == wanted]
    if sorted(sample for sample, _ in fitting) != sorted(samples):
        raise InputError(
            f"{table.name} gives its samples in several units "
            f"({some(table.header[at] for at in columns)}), and it is not clear which is meant.",
            "Keep one column for each sample, in the units of the signature's reference.",
        )
    return dict(fitting)


def _long_if_stacked(table: Columns, layout: Layout) -> Layout:
    """Recognise a long table by its content, as averaging its repeats would blend its patients."""
    features, rows = layout.features, len(layout.features)
    distinct = len(set(features))
    for at in table.ids:
        cells, kind = table.text[at], table.kinds.get(at)
        groups = len(set(cells))
        if kind == "feature" or tuple(cells) == features or groups == rows:
            continue
        pairs = len(set(zip(cells, features, strict=True)))
        # Annotation, such as a gene's type, goes with the gene and makes no new pairs.
        crossed = 2 * pairs >= 3 * distinct and 2 * pairs >= 3 * groups
        if crossed or (kind in ("sample", "patient") and table.header[at]):
            if len(layout.columns) > 1:
                raise long_table_error(table.name, table.header[at])
            return replace(layout, shape="long", samples=cells, other_ids=())
    return layout


def long_table_error(name: str, column: str) -> InputError:
    return InputError(
        f"{name} has several rows for each feature, told apart by its column '{quoted(column)}', "
        "so it seems to be a long table.",
        "Name its columns 'sample', 'feature' and 'value'.",
    )


def _without_y_copies(table: Columns, at: int) -> tuple[str, ...]:
    """GENCODE lists some X genes again for Y, with no reads. Those rows keep their own ids."""
    features = list(table.text[at])
    for column in set(table.ids) - {at}:
        for row, name in enumerate(table.text[column]):
            if name.endswith("_PAR_Y"):
                features[row] = name
    return tuple(features)


def _sample_columns(table: Columns, ids: int, declared: bool) -> tuple[list[int], list[str]]:
    """Return the samples' columns, and the names of those passed over that might have been samples.

    A column of words at either end is annotation. One between samples is kept as a sample, so that
    reading it is refused with the name of the cell.
    """
    columns = [at for at in range(len(table.header)) if at not in table.non_values and at != ids]
    unknown = sorted(at for at in table.with_words if at not in table.kinds and at not in (0, ids))
    if declared:
        return columns, []
    if not columns:
        return unknown[-1:], []
    inner = [at for at in unknown if columns[0] < at < columns[-1]]
    numeric = [
        at for at in table.non_values - table.with_words if table.kinds.get(at) == "annotation"
    ]
    passed = sorted({*unknown, *numeric}.difference(inner))
    return sorted(columns + inner), [table.header[at] for at in passed]


def _samples_as_rows(grid: Grid, table: Columns, own_name: str, expected: Expected) -> Layout:
    header = table.header
    # A wanted feature is read even if it holds only words, so that they are named.
    skipped = table.non_values.difference(expected.features.match(tuple(header)).positions)
    if table.ids == [0] and 0 in table.with_words:
        skipped.add(0)
    at = table.sample_column(skipped, expected.samples)
    if at is None and len(table.text[0]) > 1:
        raise InputError(f"{table.name} has no column of sample ids.", "Add one, named 'sample'.")
    columns = [column for column in range(len(header)) if column not in skipped]
    features = tuple([header[column] for column in columns])
    layout = Layout(
        "samples as rows",
        [own_name] if at is None else table.text[at],
        features,
        columns,
        at,
        how_to_combine(expected.units, [("", features)]),
        passed_over=[header[c] for c in sorted((skipped & table.with_words) - {at, *table.kinds})],
    )
    depmap = DEPMAP_ID in header and DEPMAP_DEFAULT in header
    return _default_entries(grid, layout) if depmap else layout


def _default_entries(grid: Grid, layout: Layout) -> Layout:
    """DepMap has a row for each sequencing run, and marks the one that stands for its model."""
    ids, flags = grid.header.index(DEPMAP_ID), grid.header.index(DEPMAP_DEFAULT)
    text = grid.text([ids, flags], MAX_ROWS)
    rows = [row for row, cell in enumerate(text[flags]) if cell.lower() in ("yes", "true", "1")]
    return replace(
        layout,
        samples=[text[ids][row] for row in rows],
        id_column=ids,
        passed_over=(),
        rows=rows,
        dropped_rows=len(text[ids]) - len(rows),
    )


def _own_name(path: Path | None) -> str:
    """Name a lone sample for its file, or for the folder where the file's name is the tool's."""
    if path is None:
        return "sample 1"
    stem = _SUFFIXES.sub("", path.name)
    folder = Path(os.path.abspath(path)).parent.name  # noqa: PTH100
    return folder if stem in ("", "quant", "quant.genes", "abundance") else stem
