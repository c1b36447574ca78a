"""Sealing a signature with known answers, and verifying them while loading."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, IntegrityError, NotFoundError, PluginError, some
from concord_contracts.invariance import check_range
from concord_contracts.method import Method
from concord_registry.canonical import canonical, digest_of
from concord_registry.plugins import Plugins
from concord_registry.signatures.document import FORMATS, Signature
from concord_registry.signatures.known_answers import ORDINARY, known_results, known_scores
from concord_registry.signatures.path import ScoringPath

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
        self._verify_scores()
        self._verify_results()

    def require_sentinels(self, cohort: Cohort) -> None:
        """Refuse new samples that QC rule 1 would call unchecked. Rule 2 gives those no-calls.

        Raises:
            InputError: A sample lacks too many of the genes that QC reads.
        """
        if (lacking := cohort.samples[self.skips_checks(cohort.x)]).size:
            raise InputError(
                f"{len(lacking)} sample(s) lack too many of the sentinel genes for QC to check "
                f"them: {some(lacking)}.",
                "Give every gene that was measured. For a targeted panel, make a version of its "
                "own with `concord bridge`.",
            )

    def _verify_scores(self) -> None:
        try:
            same = _agree(known_scores(self), self.signature.known_answers)
        except PluginError:
            same = False
        if not same:
            source = self.signature.method
            raise IntegrityError(
                f"The installed '{source.name}' method no longer gives the known answers of "
                f"signature {self.digest[:12]}, so it would move patients' scores.",
                f"Install {source.distribution} {source.version} and the library versions that "
                "`concord show` lists.",
            )

    def _verify_results(self) -> None:
        if self.signature.format == 1:
            return
        now, then = known_results(self), self.signature.known_results
        steps = [step for step in now | then if not _agree(now.get(step, []), then.get(step, []))]
        if steps:
            raise IntegrityError(
                f"This installation no longer gives the known answers of signature "
                f"{self.digest[:12]} for {some(steps)}, so it would change patients' results.",
                "Install the versions of Concord and its libraries that `concord show` lists.",
            )


def seal(signature: Signature, plugins: Plugins) -> Scorer:
    """Add the known answers to a new signature, and verify it as any later reader will.

    Raises:
        PluginError: The method gives no score for ordinary inputs, or one outside its range.
    """
    path = _unverified(signature, plugins)
    scores = known_scores(path)
    if None in scores[:ORDINARY]:
        raise PluginError(
            f"The method '{signature.method.name}' gave NaN or infinity for ordinary inputs.",
            "Its `score` must be finite for values within two SDs of the reference's mean.",
        )
    check_range(path.method, signature.meaning, np.array(signature.reference.scores))
    answers = {"format": FORMATS[-1], "known_answers": scores, "known_results": known_results(path)}
    content = signature.model_copy(update=answers).to_bytes()
    return Scorer(content, digest_of(content), plugins)


def _agree(now: Sequence[float | str | None], then: Sequence[float | str | None]) -> bool:
    """Numbers may differ as they do between machines. All else must be equal."""
    return len(now) == len(then) and all(
        abs(a - b) <= TOLERANCE * (1 + abs(b))
        if isinstance(a, float) and isinstance(b, float)
        else a == b
        for a, b in zip(now, then, strict=True)
    )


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
