"""Decides how several rows of one feature combine, in a file or through a map.

The decision rests on the transform, the ids and the columns' names. It never rests on the values,
so one patient's values cannot change another's result.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence, Set

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.readers import Combine, Unit
from concord_registry.cohorts.column_names import plain
from concord_registry.cohorts.id_forms import kind_of
from concord_stats.sums import ordered_sum

_PROBE_COLUMN = re.compile(r".*probe.*|idref|(?:ilmn|reporter|spot)(?:id|name)?")
_SEQUENCING_COLUMN = re.compile(
    r"tpm|[fr]pkm|cpm|(?<![a-z])(?:counts?|(?:num)?reads)(?![a-z])|^(?:transcript|isoform|tx)",
    re.IGNORECASE,
)


def are_probes(column_name: str, ids: Sequence[str]) -> bool:
    """Whether a column holds an array's probes, going by its name or by the form of its ids."""
    return bool(_PROBE_COLUMN.fullmatch(plain(column_name))) or "probe" in kind_of(ids)


def _are_distinct_ensembl_ids(ids: Sequence[str]) -> bool:
    """Whether each row is a gene or transcript of its own, unlike several probes of one gene."""
    return kind_of(ids).startswith("Ensembl") and len(set(ids)) == len(ids)


def how_to_combine(
    units: Set[Unit], columns: Sequence[tuple[str, Sequence[str]]], value_names: Iterable[str] = ()
) -> Combine | None:
    """Give "sum" for counts and TPM, "mean" for probes, and None if the values could be either.

    `units` say what the values are taken to be. `columns` are the id columns, with their names,
    and `value_names` are the names of the columns of values.
    """
    if units == {"counts"}:
        return "sum"
    if any(are_probes(name, ids) for name, ids in columns):
        return "mean"
    if "logged" in units:
        return None
    # Unlogged values may be TPM or an array's intensities, so the file has to show which.
    names = [*value_names, *(name for name, _ in columns)]
    sequenced = any(map(_SEQUENCING_COLUMN.search, names))
    return "sum" if sequenced or any(_are_distinct_ensembl_ids(ids) for _, ids in columns) else None


def combined(values: Floats, how: Combine | None) -> Floats:
    """Combine each row's values from the smallest up, so that their order changes no bit.

    A mean leaves blanks out, and a sum with a blank is blank. With no rule, values that differ
    give a blank.
    """
    ordered = np.sort(values, axis=1)
    if how == "sum":
        return ordered_sum(ordered) + 0.0
    low, high = ordered[:, 0], np.fmax.reduce(ordered, axis=1)
    if how is None:
        return np.where(low == high, low, np.nan) + 0.0
    absent = np.isnan(ordered)
    count = np.maximum(ordered.shape[1] - absent.sum(axis=1), 1)
    mean = ordered_sum(np.where(absent, 0, ordered / count[:, None]))
    # Rounding must not move the average of equal values.
    within: Floats = np.clip(mean, low, high) + 0.0
    return within
