"""Reads expression values, in either orientation."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.errors import InputError, some
from concord_contracts.schemas import check_expression
from concord_registry.cohorts.tables import MISSING, Source, label, read_frame

FEATURE_HEADS = {"feature", "gene", "probe", "symbol", "id_ref"}
SAMPLE_HEADS = {"sample", "patient", "subject"}


def read_expression(
    source: Source, features: Collection[str] = (), samples: Collection[str] = ()
) -> Cohort:
    """Read every feature. Ids that are expected among `features` or `samples` orient the file."""
    frame = _oriented(source, features, samples)
    return _cohort(frame, label(source))


def read_values(sources: Sequence[Source], reads: pd.Index[str], needed: pd.Index[str]) -> Cohort:
    """Read just the ids in `reads`, in that order, NaN where absent.

    A source with none of the `needed` ids is refused.
    """
    frames = []
    for source in sources:
        frame = _oriented(source, reads, (), needed)
        frames.append(_cohort(frame.loc[:, frame.columns.isin(reads)], label(source)).frame())
    joined = pd.concat([frame.reindex(columns=reads) for frame in frames])
    check_expression(joined, "The batch")
    return Cohort(joined.index, reads, np.ascontiguousarray(joined.to_numpy()))


def _oriented(
    source: Source,
    features: Collection[str],
    samples: Collection[str],
    needed: pd.Index[str] | None = None,
) -> pd.DataFrame:
    cells = read_frame(source)
    rows, columns = (pd.Index(ids).astype(str) for ids in (cells.iloc[:, 0], cells.columns[1:]))
    frame = cells.iloc[:, 1:].set_axis(rows, axis=0).set_axis(columns, axis=1)
    if needed is not None and not needed.isin(rows.append(columns)).any():
        raise InputError(
            f"{label(source)} has none of the signature's features. It expects ids such as "
            f"{some(needed, 3)}, and found rows {some(rows, 3)} and columns {some(columns, 3)}.",
            "Use that kind of id, or make a version for this source with `concord bridge --map`.",
        )
    by_row = rows.isin(features).sum() + columns.isin(samples).sum()
    by_column = columns.isin(features).sum() + rows.isin(samples).sum()
    if by_row == by_column:
        head = str(cells.columns[0]).casefold()
        by_row, by_column = head in FEATURE_HEADS, head in SAMPLE_HEADS
    if by_row == by_column:
        raise InputError(
            f"Cannot tell whether the rows of {label(source)} are features or samples.",
            "Name its first column 'feature' or 'sample'.",
        )
    return frame.T if by_row > by_column else frame


def _cohort(frame: pd.DataFrame, name: str) -> Cohort:
    values = pd.DataFrame(_numbers(frame, name), index=frame.index, columns=frame.columns)
    if values.columns.has_duplicates:
        values = values.T.groupby(level=0, sort=False).mean().T
    check_expression(values, name)
    return Cohort(values.index, values.columns, np.ascontiguousarray(values.to_numpy()))


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    cells = frame.to_numpy()
    try:
        if cells.dtype == object:
            cells = np.where(frame.isna() | frame.isin(MISSING), np.nan, cells)
        return cells.astype(np.float64)
    except ValueError as error:
        raise InputError(f"{name} has text among its values: {error}.", "Correct it.") from None
