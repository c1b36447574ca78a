"""Reads a map from one kind of id to another."""

from __future__ import annotations

import re
from collections import Counter

from concord_contracts.genes import gene_key
from concord_registry.cohorts.description import MapColumns
from concord_registry.readers import BUILT_IN, Readers
from concord_registry.readers.cells import NO_NUMBER
from concord_registry.readers.labels import simplified
from concord_registry.readers.sources import label
from concord_registry.readers.tables import column, read_table
from concord_registry.schemas import check_map

_FORMER_NAMES = re.compile(r"(?:prev|previous|alias)(?:symbols?)?|aliases|synonyms")


def read_map(columns: MapColumns, readers: Readers = BUILT_IN) -> dict[str, list[str]]:
    """Return each feature's source ids, sorted. Raises InputError if the map has none."""
    heads, name = (columns.source, columns.target), label(columns.file)
    table = read_table(columns.file, only=heads, readers=readers)
    sources, targets = (column(table, head, name) for head in heads)
    rows = [
        (source or "", _parts(target, "///"))
        for source, target in zip(sources, targets, strict=True)
        if target
    ]
    renames = _FORMER_NAMES.fullmatch(simplified(columns.source))
    pairs = _symbol_pairs(rows) if renames else _probe_pairs(rows)
    check_map(pairs, name, columns.source, columns.target)
    grouped: dict[str, list[str]] = {}
    for source, target in sorted(pairs):
        grouped.setdefault(target, []).append(source)
    return grouped


def _parts(cell: str, separator: str) -> set[str]:
    parts = {p for p in map(str.strip, re.split(separator, cell)) if p.lower() not in NO_NUMBER}
    # A column of Entrez ids with gaps comes out of pandas as 7157.0.
    return {part.removesuffix(".0") if part[:-2].isdecimal() else part for part in parts}


def _probe_pairs(rows: list[tuple[str, set[str]]]) -> set[tuple[str, str]]:
    """A probe of several genes counts only for those that have no probe of their own."""
    own = {target for source, targets in rows if source and len(targets) == 1 for target in targets}
    return {
        (name, target)
        for source, targets in rows
        for name in _parts(source, "///")
        for target in targets
        if len(targets) == 1 or target not in own
    }


def _symbol_pairs(rows: list[tuple[str, set[str]]]) -> set[tuple[str, str]]:
    """Pair each gene with its symbol, and with former symbols that no other gene has had."""
    current = {target for _, targets in rows for target in targets}
    former = {
        (name, target)
        for cell, targets in rows
        for name in _parts(cell, "[|,]")
        for target in targets
    }
    claims = Counter(gene_key(name) for name in (*current, *(name for name, _ in former)))
    return {(name, name) for name in current} | {
        pair for pair in former if claims[gene_key(pair[0])] == 1
    }
