"""Making versions and changing their state. Training imports SciPy, so it loads on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from concord_contracts.method import Scale
from concord_contracts.progress import log
from concord_registry.access.approval import check_reason, sign
from concord_registry.ledger.versions import Version
from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base
from concord_registry.signatures.card import cautions

if TYPE_CHECKING:
    from concord_registry.training.study import StudySource


class Authoring(Base):
    def train(self, study: StudySource) -> Version:
        """Train a study and register a draft. The same study again gives the same version.

        `study` is a file, or a mapping of the same keys in which a table may be a DataFrame.
        """
        from concord_registry.training.workflows import train

        with self._store.recording_refusal("train"):
            self._context.require("train", "author")
            return train(self._context, study)

    def bridge(
        self,
        ref: str,
        expression: Source,
        *,
        clinical: Source | Sequence[Source] | None = None,
        where: Mapping[str, Any] | None = None,
        exclude: Mapping[str, Any] | None = None,
        map: Mapping[str, Any] | None = None,
        transform: str | None = None,
        min_coverage: float = 0.8,
        min_samples: int = 20,
        name: str | None = None,
        intended_use: str | None = None,
        representative: bool = False,
    ) -> Version:
        """Register a draft with the same weights and thresholds, and `expression` as its reference.

        The cohort's keys are those of a study file. The draft keeps its parent's `name` and
        `intended_use` unless they are given. `diagnostics` gives the bridge's report.

        A bridge is for another assay, never for another population. If it would change the calls
        that its parent gives these samples, it raises `FitError`, unless `representative` states
        that they are like the intended population. The signature keeps that statement.
        """
        from concord_registry.training.workflows import bridge

        cohort = {
            "expression": expression,
            "clinical": clinical,
            "where": where or {},
            "exclude": exclude or {},
            "map": map,
            "transform": transform,
        }
        options = {
            "min_coverage": min_coverage,
            "min_samples": min_samples,
            "name": name,
            "intended_use": intended_use,
            "representative": representative,
        }
        with self._store.recording_refusal("bridge", ref=ref):
            self._context.require("bridge", "author")
            return bridge(self._context, ref, cohort | options)

    def rethreshold(
        self,
        ref: str,
        cuts: Sequence[float],
        reason: str,
        *,
        calls: Sequence[str] | None = None,
        scale: Scale | None = None,
    ) -> Version:
        """Register a draft that differs only in its thresholds, by default on the same scale."""
        from concord_registry.training.register import register
        from concord_registry.training.workflows import rethreshold_signature

        with self._store.recording_refusal("rethreshold", ref=ref):
            parent, scorer = self._context.load(ref)
            draft = rethreshold_signature(scorer, cuts, calls, scale, self._context.plugins)
            return register(self._store, parent.name, draft, parent, reason=check_reason(reason))

    def lock(self, ref: str, reason: str) -> Version:
        """Verify a draft and sign it as frozen, so that it can score."""
        with self._store.recording_refusal("lock", ref=ref):
            version, scorer = self._context.load(ref)
            locked = sign(self._store, "lock", version, reason)
        for caution in cautions(scorer.signature):
            log.warning(caution)
        return locked

    def retire(self, ref: str, reason: str) -> Version:
        """Stop a version, and any combination that embeds it, from scoring. Its records stay."""
        with self._store.recording_refusal("retire", ref=ref):
            return sign(self._store, "retire", self._store.state().resolve(ref), reason)
