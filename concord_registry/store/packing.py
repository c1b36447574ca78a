"""How matrices are laid out as objects. These layouts are part of the store's format."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats

OBJECT_BYTES = 1 << 25


def pack_values(values: Floats) -> list[bytes]:
    """Give rows of little-endian doubles, split to stay under any database's limit."""
    step = max(OBJECT_BYTES // (8 * values.shape[1]), 1)
    return [
        values[i : i + step].astype("<f8", copy=False).tobytes()
        for i in range(0, len(values), step)
    ]


def unpack_values(parts: Sequence[bytes], width: int) -> Floats:
    return np.frombuffer(b"".join(parts), dtype="<f8").reshape(-1, width)


def pack_samples(cohort: Cohort) -> list[bytes]:
    """Give a cohort's ids and values, in single precision, as NumPy archives without pickles."""
    step, parts = max(OBJECT_BYTES // (4 * len(cohort.features)), 1), []
    features = cohort.features.to_numpy(str)
    for start in range(0, len(cohort.samples), step):
        rows, stream = slice(start, start + step), io.BytesIO()
        samples = cohort.samples[rows].to_numpy(str)
        np.savez(stream, samples=samples, features=features, x=cohort.x[rows].astype("<f4"))
        parts.append(stream.getvalue())
    return parts


def unpack_samples(parts: Sequence[bytes]) -> Cohort:
    archives = [np.load(io.BytesIO(part)) for part in parts]
    return Cohort(
        pd.Index(np.concatenate([archive["samples"] for archive in archives]), dtype=object),
        pd.Index(archives[0]["features"], dtype=object),
        np.concatenate([archive["x"] for archive in archives]).astype(np.float64),
    )
