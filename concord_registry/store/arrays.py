"""How matrices are laid out as objects. These layouts are part of the store's format."""

import io
from collections.abc import Sequence
from typing import Any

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
    """Give a cohort as NumPy archives without pickles: its ids, then values in single precision.

    The first has no rows of values, so that looking for a sample reads little.
    """
    x = cohort.x
    step = max(OBJECT_BYTES // (4 * len(cohort.features)), 1)
    ids = {"samples": cohort.samples.to_numpy(str), "features": cohort.features.to_numpy(str)}
    return [_archive(x[:0], **ids), *(_archive(x[i : i + step]) for i in range(0, len(x), step))]


def _archive(x: Floats, **ids: Any) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, x=x.astype("<f4"), **ids)
    return stream.getvalue()


def sample_ids(first: bytes) -> list[str]:
    """Give a cohort's sample ids from the first object that `pack_samples` made."""
    return list(np.load(io.BytesIO(first))["samples"].tolist())


def unpack_samples(parts: Sequence[bytes]) -> Cohort:
    archives = [np.load(io.BytesIO(part)) for part in parts]
    return Cohort(
        pd.Index(archives[0]["samples"], dtype=object),
        pd.Index(archives[0]["features"], dtype=object),
        np.concatenate([archive["x"] for archive in archives], dtype=np.float64),
    )
