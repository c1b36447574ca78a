"""A small matrix, and ways to write and read it."""

import numpy as np
import pandas as pd

from concord_registry.cohorts.expression import read_values

GENES = ["TP53", "ESR1", "KRT5", "FOXA1", "MKI67"]
SAMPLES = ["007", "NA", "P 3"]
CLEAN = pd.DataFrame(
    np.random.default_rng(0).normal(8, 2, (3, 5)),
    pd.Index(SAMPLES, name="sample"),
    pd.Index(GENES, name="gene"),
)


def index(ids, unit="abundance"):
    return pd.Index(list(ids), dtype=object, name=unit)


def values(source, ids=GENES, unit="abundance"):
    sources = source if isinstance(source, list) else [source]
    return read_values(sources, index(ids, unit), index(ids)).frame()


def write(folder, content, name="file.txt"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_same(found, expected=CLEAN):
    assert sorted(found.index) == sorted(expected.index)
    assert sorted(found.columns) == sorted(expected.columns)
    found = found.loc[expected.index, expected.columns]
    assert found.to_numpy().tobytes() == expected.to_numpy(float).tobytes()
