"""Validation against outcomes. It imports SciPy and statsmodels, so it loads on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base

if TYPE_CHECKING:
    from concord_registry.validation.workflow import Validation


class Validating(Base):
    def validate(
        self,
        ref: str,
        expression: Source,
        clinical: Source | Sequence[Source],
        *,
        response: str | None = None,
        time: str | None = None,
        event: str | None = None,
        activity: str | None = None,
        sensitive: str | None = None,
        positive: str | Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
        exclude: Mapping[str, Any] | None = None,
        covariates: str | Sequence[str] = (),
        arm: str | None = None,
        landmarks: Sequence[float] = (),
        leaked: str = "refuse",
    ) -> Validation:
        """Hold a version, or a draft, against outcomes at its frozen threshold, and record that.

        Name the clinical table's `response`, or `time` and `event`, or `activity` with `sensitive`
        as "high" or "low". Samples that trained or tuned the version or its ancestors, or that
        repeat, raise `LeakageError`, unless `leaked` is "exclude" or "apparent". A list of
        `clinical` tables is joined through the id columns that they share.
        """
        from concord_registry.validation.workflow import validate

        outcome = {
            "response": response,
            "time": time,
            "event": event,
            "activity": activity,
            "sensitive": sensitive,
            "positive": positive,
        }
        asked = {
            "expression": expression,
            "clinical": clinical,
            "outcome": outcome,
            "where": where or {},
            "exclude": exclude or {},
            "covariates": covariates,
            "arm": arm,
            "landmarks": landmarks,
            "leaked": leaked,
        }
        with self._store.recording_refusal("validate", ref=ref):
            self._context.require("validate", "author")
            return validate(self._context, ref, asked)
