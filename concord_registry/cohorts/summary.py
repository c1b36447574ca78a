"""Describes an expression file for someone who has not yet used it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.instruments import POSITIVES, well
from concord_contracts.progress import log
from concord_contracts.readers import Unit
from concord_registry.cohorts.expression import open_matrix, own_ids, show_notes
from concord_registry.cohorts.features import exactly, matcher
from concord_registry.cohorts.layout import LOGGED, Expected
from concord_registry.cohorts.matrix import Matrix
from concord_registry.readers import BUILT_IN, Readers
from concord_registry.readers.labels import dates_among, kind_of, lost_to_dates
from concord_registry.readers.sources import Source, reading

# In a file with more values than this, only evenly spaced features are surveyed.
MAX_SURVEYED = 10_000_000
# Values above this are taken to be unlogged.
LARGEST_LOG = 30
# Unlogged values are counts if more than this share of the non-zero ones are whole numbers.
WHOLE_SHARE = 0.25
COUNTS, UNLOGGED = "counts", "not logged, such as TPM, FPKM or intensities"


@dataclass(frozen=True)
class Survey:
    """What was found in an expression file.

    Attributes:
        facts: The description, as plain data.
        x: The values, as samples x the ids asked for.
        dated: Those of the ids that a spreadsheet turned into dates.
        guessed: Whether the orientation (samples in rows or in columns) is a guess.
    """

    facts: dict[str, Any]
    x: Floats
    dated: dict[str, str]
    guessed: bool


def survey(
    source: Source,
    reads: Collection[str] = (),
    units: Set[Unit] = LOGGED,
    *,
    readers: Readers = BUILT_IN,
) -> Survey:
    """Describe a source, and read the ids in `reads`. A large file's features are sampled."""
    wanted = matcher(reads)
    with reading(source, readers, wanted=wanted) as (grid, form):
        matrix = open_matrix(grid, source, Expected(wanted, units, guess=True))
        ids, id_notes = own_ids(matrix)
        show_notes([*matrix.notes, *id_notes])
        if matrix.layout.chosen:
            log.info(f"{matrix.name}: read the column {matrix.layout.chosen}.")
        surveyed = ids[:: len(ids) * len(matrix.samples) // MAX_SURVEYED + 1]
        # Repeated rows are reported as such, so they should not show as blanks too.
        averaging = Matrix(matrix.name, grid, replace(matrix.layout, combine="mean"))
        values = averaging.gather(exactly(surveyed)).x
        x = values[:, :0]
        if wanted.known:
            gathered = matrix.gather(wanted.match)
            show_notes(gathered.notes(matrix.name))
            x = gathered.x
    blank, instrument = np.isnan(values), _instrument(matrix.ids)
    present = values[~blank]
    spans = np.quantile(present, [0, 0.5, 1]).tolist() if present.size else [None] * 3
    facts = {
        "file": matrix.name,
        "format": form,
        "orientation": matrix.layout.shape,
        "samples": len(matrix.samples),
        "features": len(ids),
        "first_samples": matrix.samples[:3],
        "first_features": ids[:3],
        "id_type": kind_of(ids),
        "features_surveyed": len(surveyed),
        "scale": "Cts" if instrument == "qPCR" else likely_scale(present, matrix.layout.unit),
        **dict(zip(("minimum", "median", "maximum"), spans, strict=True)),
        "missing_values": int(blank.sum()),
        "blank_samples": [matrix.samples[row] for row in np.flatnonzero(blank.mean(axis=1) > 0.5)],
        "duplicate_features": [name for name, n in Counter(matrix.ids).items() if name and n > 1],
        "dates": list(dates_among(ids)),
        "instrument": instrument,
    }
    absent = set(wanted.known).difference(wanted.match(matrix.ids).found)
    return Survey(facts, x, lost_to_dates(sorted(absent), ids), matrix.layout.guessed)


def _instrument(ids: Collection[str]) -> str | None:
    """Name the kind of instrument whose controls or wells are among the ids."""
    if not POSITIVES.keys().isdisjoint(ids):
        return "NanoString"
    return "qPCR" if any(name.endswith(well("", 1)) for name in ids) else None


def likely_scale(values: Floats, unit: str | None = None) -> str:
    """Name the values' scale. `unit` is what their column is named for, if anything."""
    if not values.size:
        return "unknown"
    low, high = values.min(), np.quantile(values, 0.999, method="higher")
    if unit == "counts" and low >= 0:
        return COUNTS
    if high > LARGEST_LOG:
        # Zeros are whole on any scale. Estimated counts are whole only where no read is shared.
        nonzero = values[values != 0]
        whole = np.mean(nonzero == nonzero.round()) > WHOLE_SHARE
        return COUNTS if low >= 0 and whole and unit != "abundance" else UNLOGGED
    if low < 0 and abs(np.median(values)) < 0.5 * values.std():
        return "centred, such as z-scores or log ratios"
    return "log2" if high > 7 else "logged, perhaps to base 10"
