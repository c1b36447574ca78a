"""The inputs of a signature's known answers. They are part of the signature format."""

import hashlib

import numpy as np

from concord_contracts.cohort import Floats
from concord_registry.canonical import canonical
from concord_registry.signatures.path import ScoringPath

ORDINARY = 5
# In SDs along the weights, so that the scores reach both tails and pass them.
LEANINGS = (-3, -1, 1, 3)
OUTLYING = 12
PROBES = ORDINARY + len(LEANINGS) + 2


def probes(path: ScoringPath) -> Floats:
    """Make values for `path.reads` from a hash of the feature names; the `ORDINARY` come first."""
    if path.components:
        values = np.full((PROBES, len(path.reads)), np.nan)
        for part, columns in zip(path.components, path.columns, strict=True):
            values[:, columns] = np.fmax(values[:, columns], probes(part))
        return values
    width = len(path.mean)
    stream = hashlib.shake_256(canonical(path.signature.panel.features)).digest(PROBES * width * 4)
    noise = np.frombuffer(stream, dtype="<u4").reshape(PROBES, width) / 2**31 - 1
    x = np.vstack([_ordinary(path, noise[:ORDINARY]), _extreme(path, noise[ORDINARY:])])
    return path.gauge.unmeasure(x)


def _ordinary(path: ScoringPath, noise: Floats) -> Floats:
    """Within two SDs of the mean; one with a blank, and one with ties."""
    x: Floats = path.mean + 2 * noise * path.sd
    x[-2, 0] = np.nan
    # Features of like level share a value, which ties them raw; blanks tie once standardised.
    first, second = np.argsort(path.mean, kind="stable")[: x.shape[1] // 2 * 2].reshape(-1, 2).T
    alike = path.mean[second] - path.mean[first] < path.sd[second]
    x[-1, first[alike]] = x[-1, second[alike]] = path.mean[first[alike]]
    x[-1, 1::3] = np.nan
    return x


def _extreme(path: ScoringPath, noise: Floats) -> Floats:
    """Where a change of clipping or of a tie rule would show, as it does not near the mean."""
    weights = path.signature.weights
    signs = np.sign([weights.get(feature, 0) for feature in path.signature.panel.measured])
    z = np.vstack([np.outer(LEANINGS, signs) + noise[:-2], OUTLYING * noise[-2]])
    # Whole numbers stay tied through any map and transform.
    mostly_tied = np.round(np.median(path.mean)) + (noise[-1] > 0.6)
    return np.vstack([path.mean + z * path.sd, mostly_tied])
