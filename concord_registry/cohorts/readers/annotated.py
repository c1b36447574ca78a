"""AnnData, in memory or as an h5ad file. The values are those of `X`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats
from concord_contracts.errors import InputError
from concord_contracts.readers import Grid
from concord_registry.cohorts.cells import text_of
from concord_registry.cohorts.frames import FrameGrid

BLOCK_CELLS = 1 << 22


class AnnotatedGrid(Grid):
    """Shown with features as rows, so that the columns of `var` can serve as their ids."""

    def __init__(self, name: str, data: Any) -> None:
        self._x = data.X
        if self._x is None:
            raise InputError(f"{name} has no X.", "Put the layer to be read in X.")
        self._features = FrameGrid(name, data.var)
        self.described_by = len(self._features.header)
        self.header = ["feature", *self._features.header[1:], *map(text_of, data.obs_names)]

    def text(self, columns: Collection[int], most_rows: int) -> dict[int, list[str]]:
        return self._features.text([at for at in columns if at < self.described_by], most_rows)

    def numbers(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        count, width = self._x.shape
        values, step = np.empty((count, len(rows))), max(BLOCK_CELLS // width, 1)
        for start in range(0, count, step):
            block = self._x[start : min(start + step, count)][:, list(rows)]
            values[start : start + step] = block.toarray() if hasattr(block, "toarray") else block
        return values.take([column - self.described_by for column in columns], axis=0).T


def read(path: Path) -> AnnotatedGrid:
    """Leave X on disk, and the layers unread, which `read_h5ad` would load even when backed."""
    import h5py
    from anndata.io import read_elem, sparse_dataset

    file = h5py.File(path, "r")
    x = file.get("X")
    parts = SimpleNamespace(
        X=sparse_dataset(x) if isinstance(x, h5py.Group) else x,
        var=read_elem(file["var"]),
        obs_names=read_elem(file["obs"]).index,
    )
    return AnnotatedGrid(path.name, parts)


def samples(path: Path) -> pd.DataFrame:
    import h5py
    from anndata.io import read_elem

    with h5py.File(path, "r") as file:
        described: pd.DataFrame = read_elem(file["obs"])
    return described.rename_axis("obs_names")
