"""A small matrix, and ways to write and read it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from concord_registry.cohorts.expression import read_values

UNITS = {None: "logged", "log2": "abundance", "log-cpm": "counts"}
GENES = ["TP53", "ESR1", "KRT5", "FOXA1", "MKI67"]
SAMPLES = ["007", "NA", "P 3"]
CLEAN = pd.DataFrame(
    np.random.default_rng(0).normal(8, 2, (3, 5)),
    pd.Index(SAMPLES, name="sample"),
    pd.Index(GENES, name="gene"),
)


def index(ids):
    return pd.Index(list(ids), dtype=object)


def needs(ids=GENES, transform=None):
    return SimpleNamespace(reads=index(ids), feature_reads=index(ids), units={UNITS[transform]})


def values(source, ids=GENES, transform=None):
    return read_values([source], needs(ids, transform)).frame()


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
