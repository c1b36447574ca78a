"""Sealing a signature with known answers, and verifying them while loading."""

from __future__ import annotations

import hashlib

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.errors import IntegrityError, NotFoundError, PluginError
from concord_contracts.invariance import check_range
from concord_contracts.method import Method
from concord_registry.canonical import canonical, digest_of
from concord_registry.plugins import Plugins
from concord_registry.signatures.document import Signature
from concord_registry.signatures.path import ScoringPath

TOLERANCE = 1e-9
PROBES = 5


class Scorer(ScoringPath):
    """A verified signature. The only way to get one is from bytes that pass every check."""

    def __init__(self, content: bytes, digest: str, plugins: Plugins) -> None:
        if digest_of(content) != digest:
            raise IntegrityError(
                f"The signature {digest[:12]} no longer matches its digest.",
                "Restore the store from a backup.",
            )
        signature = Signature.from_bytes(content)
        super().__init__(signature, _method(signature, plugins), _components(signature, plugins))
        self.content, self.digest = content, digest
        try:
            same = np.allclose(_answers(self), signature.known_answers, TOLERANCE, TOLERANCE)
        except PluginError:
            same = False
        if not same:
            source = signature.method
            raise IntegrityError(
                f"The installed '{source.name}' method no longer gives the known answers of "
                f"signature {digest[:12]}, so it would move patients' scores.",
                f"Install {source.distribution} {source.version} and the library versions that "
                "`concord show` lists.",
            )


def seal(signature: Signature, plugins: Plugins) -> Scorer:
    """Add the known answers to a new signature, and verify it as any later reader will."""
    path = ScoringPath(signature, _method(signature, plugins), _components(signature, plugins))
    answers = _answers(path)
    if not np.isfinite(answers).all():
        raise PluginError(
            f"The method '{signature.method.name}' gave NaN or infinity for ordinary inputs.",
            "Its `score` must be finite for values within two SDs of the reference's mean.",
        )
    check_range(path.method, signature.meaning, np.array(signature.reference.scores))
    content = signature.model_copy(update={"known_answers": answers.tolist()}).to_bytes()
    return Scorer(content, digest_of(content), plugins)


def _method(signature: Signature, plugins: Plugins) -> Method:
    source = signature.method
    try:
        return plugins.method(source.name).item
    except NotFoundError:
        raise PluginError(
            f"This signature needs the method '{source.name}', which is not installed.",
            " ".join([f"Install {source.distribution} {source.version}.", *plugins.problems]),
        ) from None


def _components(signature: Signature, plugins: Plugins) -> list[Scorer]:
    return [Scorer(canonical(part.document), part.digest, plugins) for part in signature.components]


def _answers(path: ScoringPath) -> Floats:
    return path.unchecked(path.measure(_probes(path)))


def _probes(path: ScoringPath) -> Floats:
    """Make inputs from a hash of the feature names. They are part of the signature format."""
    if path.components:
        values = np.full((PROBES, len(path.reads)), np.nan)
        for part, columns in zip(path.components, path.columns, strict=True):
            values[:, columns] = np.fmax(values[:, columns], _probes(part))
        return values
    width = len(path.mean)
    stream = hashlib.shake_256(canonical(path.signature.panel.features)).digest(PROBES * width * 4)
    uniform = np.frombuffer(stream, dtype="<u4").reshape(PROBES, width) / 2**32
    x = path.mean + (4 * uniform - 2) * path.sd
    x[-2, 0] = np.nan
    # Features of like level share a value, which ties them raw; blanks tie once standardised.
    first, second = np.argsort(path.mean, kind="stable")[: width // 2 * 2].reshape(-1, 2).T
    alike = path.mean[second] - path.mean[first] < path.sd[second]
    x[-1, first[alike]] = x[-1, second[alike]] = path.mean[first[alike]]
    x[-1, 1::3] = np.nan
    return path.gauge.unmeasure(x)
