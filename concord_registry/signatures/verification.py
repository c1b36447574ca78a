"""Sealing a signature with known answers, and verifying them while loading."""

from __future__ import annotations

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.errors import IntegrityError, NotFoundError, PluginError
from concord_contracts.invariance import check_range
from concord_contracts.method import Method
from concord_registry.canonical import canonical, digest_of
from concord_registry.plugins import Plugins
from concord_registry.signatures.document import Signature
from concord_registry.signatures.path import ScoringPath
from concord_registry.signatures.probes import ORDINARY, probes

TOLERANCE = 1e-9


class Scorer(ScoringPath):
    """A verified signature. The only way to get one is from bytes that pass every check."""

    def __init__(self, content: bytes, digest: str, plugins: Plugins) -> None:
        if digest_of(content) != digest:
            raise IntegrityError(
                f"The signature {digest[:12]} no longer matches its digest.",
                "Restore the store from a backup.",
            )
        signature = Signature.from_bytes(content)
        parts = [Scorer(canonical(c.document), c.digest, plugins) for c in signature.components]
        super().__init__(signature, _method(signature, plugins), parts)
        self.content, self.digest = content, digest
        known = np.array(signature.known_answers, dtype=float)
        try:
            same = np.allclose(_answers(self), known, TOLERANCE, TOLERANCE, equal_nan=True)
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
    path = _unverified(signature, plugins)
    answers = _answers(path)
    if np.isnan(answers[:ORDINARY]).any():
        raise PluginError(
            f"The method '{signature.method.name}' gave NaN or infinity for ordinary inputs.",
            "Its `score` must be finite for values within two SDs of the reference's mean.",
        )
    check_range(path.method, signature.meaning, np.array(signature.reference.scores))
    known = [None if np.isnan(answer) else answer for answer in answers.tolist()]
    content = signature.model_copy(update={"known_answers": known}).to_bytes()
    return Scorer(content, digest_of(content), plugins)


def _method(signature: Signature, plugins: Plugins) -> Method:
    source = signature.method
    # Another package that takes the name later must not stop a signature.
    for offer in plugins.methods.get(source.name, []):
        if offer.distribution == source.distribution:
            return offer.item
    try:
        return plugins.method(source.name).item
    except NotFoundError:
        raise PluginError(
            f"This signature needs the method '{source.name}', which is not installed.",
            " ".join([f"Install {source.distribution} {source.version}.", *plugins.problems]),
        ) from None


def _unverified(signature: Signature, plugins: Plugins) -> ScoringPath:
    parts = [_unverified(Signature(**c.document), plugins) for c in signature.components]
    return ScoringPath(signature, _method(signature, plugins), parts)


def _answers(path: ScoringPath) -> Floats:
    with np.errstate(all="ignore"):
        answers = path.unchecked(path.measure(probes(path)))
    return np.where(np.isfinite(answers), answers, np.nan)
