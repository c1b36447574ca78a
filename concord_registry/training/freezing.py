"""Freezes a reference cohort into the constants with which each patient is scored alone."""

import hashlib
from collections.abc import Collection, Sequence
from importlib.metadata import version

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.errors import FitError
from concord_contracts.invariance import check_invariance, run_method
from concord_contracts.method import Method, State
from concord_registry.signatures.document import Reference
from concord_registry.signatures.limits import freeze_quality
from concord_registry.signatures.panel import Panel
from concord_registry.training.measuring import Measured
from concord_stats.scaling import moments

BATCH = 64
SENTINELS = 300
FEWEST_SENTINELS = 20
LIBRARIES = ("concord-registry", "lifelines", "numba", "numpy", "pandas", "scikit-learn", "scipy")


def freeze(
    measured: Measured,
    features: Sequence[str],
    method: Method,
    state: State,
    inherited: Collection[str] = (),
) -> tuple[Panel, Reference]:
    """A parent's `inherited` sentinels come first, so that leakage checks reach its samples."""
    combination = method.spec.input == "components"
    panel = measured.freeze(
        features, [] if combination else _sentinels(measured, features, set(inherited))
    )
    x = measured.cohort.select(panel.measured).x
    mean, sd = moments(x)

    def inputs(rows: Floats) -> Floats:
        scale = method.spec.input == "standardised"
        return ((rows - mean) / sd if scale else rows)[:, : len(features)]

    check_invariance(method, state, inputs(x[:BATCH]))
    batches = (inputs(x[start : start + BATCH]) for start in range(0, len(x), BATCH))
    scores = np.concatenate([run_method(method, state, batch) for batch in batches])
    if not np.isfinite(scores).all() or np.ptp(scores) == 0:
        raise FitError(
            f"The model's scores on {measured.name} are all the same, or not all finite.",
            "Check that this cohort has the scale and the features that the model expects.",
        )
    return panel, Reference(
        samples=len(x),
        mean=mean.tolist(),
        sd=sd.tolist(),
        scores=np.sort(scores).tolist(),
        quality=None if combination else freeze_quality(x, len(features)),
    )


def _sentinels(measured: Measured, features: Sequence[str], first: set[str]) -> list[str]:
    """Choose by a hash of the id: blind to the data, and alike from one cohort to the next."""
    cohort = measured.cohort
    others = cohort.features[(np.ptp(cohort.x, axis=0) > 0) & ~cohort.features.isin(features)]
    chosen = sorted(others, key=lambda f: (f not in first, hashlib.sha256(f.encode()).digest()))
    return sorted(chosen[:SENTINELS]) if len(chosen) >= FEWEST_SENTINELS else []


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
