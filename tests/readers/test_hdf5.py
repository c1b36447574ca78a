"""An h5ad file is read for what it holds itself."""

import h5py
import pytest
from anndata import AnnData
from scipy import sparse

from concord_contracts.errors import InputError
from concord_registry.readers.h5ad import samples
from tests.readers.support import CLEAN, values


@pytest.fixture
def path(tmp_path):
    AnnData(CLEAN).write_h5ad(tmp_path / "sent.h5ad")
    return tmp_path / "sent.h5ad"


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_values_in_another_file_are_refused(path, way):
    other, x = str(path.with_name("other")), CLEAN.to_numpy()
    AnnData(CLEAN).write_h5ad(other)
    with h5py.File(path, "r+") as file:
        del file["X"]
        if way == "link":
            file["X"] = h5py.ExternalLink(other, "X")
        elif way == "storage":
            file.create_dataset("X", x.shape, "u1", external=[(other, 0, x.size)])
        else:
            layout = h5py.VirtualLayout(x.shape, x.dtype)
            layout[:] = h5py.VirtualSource(other, "X", x.shape)
            file.create_virtual_dataset("X", layout)
    for read in (values, samples):
        with pytest.raises(InputError, match="links in place of data: X"):
            read(path)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("part", "value"), [("indices", 5), ("indices", -1), ("indptr", 99)])
def test_a_sparse_index_out_of_range_is_refused(path, layout, part, value):
    AnnData(layout(CLEAN), CLEAN[[]], CLEAN.T[[]]).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file["X"][part][1] = value
    with pytest.raises(InputError, match="damaged: the indices"):
        values(path)


def test_annotation_that_claims_a_vast_size_is_refused(path):
    with h5py.File(path, "r+") as file:
        file["obs"].create_dataset("age", (10**10,), "f8", chunks=True)
    with pytest.raises(InputError, match="past Concord's limits"):
        values(path)
