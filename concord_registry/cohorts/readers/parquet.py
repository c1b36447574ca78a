"""Parquet files, a column at a time."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from concord_registry.cohorts.readers.frames import ColumnGrid
from concord_registry.cohorts.refusals import MOST_CELLS, damaged, parsed_by_library, past_limit


def _holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


class ParquetGrid(ColumnGrid):
    def __init__(self, path: Path) -> None:
        with parsed_by_library(path.name):
            self._file = pq.ParquetFile(path)
            schema = self._file.schema_arrow
            names, types = schema.names, schema.types
            # pandas stores its index last, or as a range in the metadata alone.
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.name, self.height = path.name, self._file.metadata.num_rows
        if self.height * len(schema) > MOST_CELLS:
            raise past_limit(path.name, f"over {MOST_CELLS:,} values")
        self._range = next((i for i in index if isinstance(i, dict)), None)
        self._order = sorted(range(len(names)), key=lambda at: names[at] not in index)
        self.header = [names[at].strip().replace("__index_level_0__", "") for at in self._order]
        typed = [_holds_numbers(kind) for kind in types]
        if self._range is not None:
            self._order.insert(0, -1)
            self.header.insert(0, str(self._range["name"] or ""))
        self.untyped = [slot for slot, at in enumerate(self._order) if at < 0 or not typed[at]]

    def column(self, column: int) -> NDArray[Any]:
        if self._range is not None and column == 0:
            return np.arange(self.height) * int(self._range["step"]) + int(self._range["start"])
        cells = self._file.reader.read_column(self._order[column])
        if len(cells) != self.height:
            raise damaged(self.name, "its columns differ in length")
        if _holds_numbers(cells.type):
            values: NDArray[Any] = cells.to_numpy()
            return values
        with parsed_by_library(self.name):
            return np.fromiter(cells.to_pylist(), object, len(cells))
