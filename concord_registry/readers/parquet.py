"""Parquet files, a column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_registry.readers.frames import ColumnGrid
from concord_registry.readers.limits import (
    MAX_CELLS,
    check_expansion,
    damaged,
    parsed_by_library,
    past_limit,
)

STEP_BYTES = 1 << 28


def _holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _text_size(cells: pa.Array) -> int:
    """Return the bytes that a dictionary of text would take once each cell has its own copy."""
    if not pa.types.is_dictionary(cells.type) or _holds_numbers(cells.type.value_type):
        return 0
    return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)


class ParquetGrid(ColumnGrid):
    def __init__(self, path: Path) -> None:
        with parsed_by_library(path.name):
            self._file = pq.ParquetFile(path)
            schema = self._file.schema_arrow
            names, types = schema.names, schema.types
            # pandas stores its index last, or as a range in the metadata alone.
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.name, self.height = path.name, self._file.metadata.num_rows
        if self.height * len(schema) > MAX_CELLS:
            raise past_limit(path.name, f"over {MAX_CELLS:,} values")
        self._size = path.stat().st_size
        self._check_text(path)
        self._range = next((i for i in index if isinstance(i, dict)), None)
        self._order = sorted(range(len(names)), key=lambda at: names[at] not in index)
        self.header = [names[at].strip().replace("__index_level_0__", "") for at in self._order]
        typed = [_holds_numbers(kind) for kind in types]
        if self._range is not None:
            self._order.insert(0, -1)
            self.header.insert(0, str(self._range["name"] or ""))
        self.untyped = [slot for slot, at in enumerate(self._order) if at < 0 or not typed[at]]

    def _check_text(self, path: Path) -> None:
        """Refuse text that would expand too far, and have repeated text read only once."""
        metadata, dictionaries, prefixed = self._file.metadata, [], []
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        unpacked = sum(group.total_byte_size for group in groups)
        for at in range(metadata.num_columns):
            column = metadata.schema.column(at)
            if column.max_repetition_level or "BYTE_ARRAY" in column.physical_type:
                chunks = [group.column(at) for group in groups]
                unpacked += sum(chunk.num_values for chunk in chunks) * max(column.length, 8)
                encodings = {name for chunk in chunks for name in chunk.encodings}
                if "DELTA_BYTE_ARRAY" in encodings:
                    prefixed.append(column.path)
                elif "DELTA_LENGTH_BYTE_ARRAY" not in encodings:
                    dictionaries.append(column.path)
        check_expansion(self.name, self._size, unpacked)
        if prefixed:
            # Each cell may repeat the one before, which no metadata show. So count in small steps.
            step, size = max(STEP_BYTES // unpacked, 1), 0
            for batch in self._file.iter_batches(step, columns=prefixed):
                size += batch.nbytes
                check_expansion(self.name, self._size, size)
        self._file = pq.ParquetFile(path, metadata=metadata, read_dictionary=dictionaries)

    def numbers(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        check_expansion(self.name, self._size, 8 * len(rows) * len(columns))
        return super().numbers(rows, columns)

    def column(self, column: int) -> NDArray[Any]:
        if self._range is not None and column == 0:
            return np.arange(self.height) * int(self._range["step"]) + int(self._range["start"])
        cells = self._file.reader.read_column(self._order[column])
        if len(cells) != self.height:
            raise damaged(self.name, "its columns differ in length")
        if _holds_numbers(cells.type):
            values: NDArray[Any] = cells.to_numpy()
            return values
        if pa.types.is_nested(cells.type):
            # Lists and records are neither ids nor values, so they are not spelt out.
            return np.full(self.height, "(nested)", dtype=object)
        with parsed_by_library(self.name):
            check_expansion(self.name, self._size, sum(map(_text_size, cells.chunks)))
            return np.fromiter(cells.to_pylist(), object, len(cells))
