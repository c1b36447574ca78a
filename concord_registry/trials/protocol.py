"""A trial's protocol, and what it makes of a result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

import msgspec
from pydantic import Field, StringConstraints, model_validator

from concord_contracts.data import Data
from concord_contracts.errors import InputError, some, suggest
from concord_contracts.method import NO_CALL, Thresholds
from concord_registry.documents import parse, read_yaml
from concord_registry.identity import LONGEST_ID, folded
from concord_registry.ledger import kinds
from concord_registry.ledger.versions import check_name
from concord_registry.store.store import PathLike

ProtocolSource: TypeAlias = PathLike | Mapping[str, Any]
Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_ID)
]


class Range(Data):
    """The scores at which a control passes, both ends included, and any call that it must get."""

    low: float
    high: float
    call: str | None = Field(default=None, exclude_if=lambda call: call is None)

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        return self

    def holds(self, score: float | None) -> bool:
        return score is not None and self.low <= score <= self.high


class Protocol(Data):
    trial: str
    signature: str
    digest: str | None = None
    arms: dict[str, Label]
    controls: dict[Label, Range] = {}
    borderline: float = Field(default=0, ge=0)
    retests: int = Field(default=0, ge=0, le=10)
    positive: str | None = None

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(map(folded, self.controls))) < len(self.controls):
            raise ValueError("two controls differ only in case")
        arms = set(self.arms.values())
        if len(set(map(folded, arms))) < len(arms):
            raise ValueError("two arms differ only in case or spacing")
        return self


class Terms(Data):
    """A protocol with the version that it pins: what an opening or an amendment signs."""

    trial: str
    version: str
    digest: str
    thresholds: Thresholds
    protocol: Protocol

    @classmethod
    def of(cls, stored: kinds.TrialTerms) -> Terms:
        fields = msgspec.to_builtins(stored)
        return cls.model_validate({name: fields[name] for name in cls.model_fields})

    def signing(self, kind: type[kinds.TrialTerms], reason: str) -> kinds.TrialTerms:
        """Return the opening or amendment that puts these terms in force."""
        return msgspec.convert(self.model_dump() | {"reason": reason}, kind)

    @property
    def positive(self) -> str:
        return self.protocol.positive or self.thresholds.calls[-1]

    def is_borderline(
        self, score: float | None, percentile: float | None, class_scores: Sequence[float] = ()
    ) -> bool:
        """Tell whether a result is near a cut, or its second class is near its first."""
        value = score if self.thresholds.scale == "score" else percentile
        if value is None or not self.protocol.borderline:
            return False
        if self.thresholds.by_class:
            second, first = sorted(class_scores)[-2:]
            return bool(first - second <= self.protocol.borderline)
        return any(abs(value - cut) <= self.protocol.borderline for cut in self.thresholds.cuts)


def read_protocol(source: ProtocolSource) -> Protocol:
    if isinstance(source, Mapping):
        protocol = parse(Protocol, source, "the protocol")
    else:
        protocol = parse(Protocol, read_yaml(Path(source)), Path(source).name)
    check_name(protocol.trial, "a trial")
    return protocol


def check_fits(protocol: Protocol, thresholds: Thresholds) -> None:
    """Refuse a protocol that does not say what to do with every result of its version."""
    calls, ref = [*thresholds.calls, NO_CALL], protocol.signature
    for call in protocol.arms:
        if call not in calls:
            raise InputError(
                f"The protocol gives an arm for '{call}', which is no call of {ref}.",
                suggest(call, calls),
            )
    if lacking := [call for call in calls if call not in protocol.arms]:
        raise InputError(
            f"The protocol gives no arm for {some(lacking)}.",
            f"Under `arms`, give one for each of: {', '.join(calls)}.",
        )
    if protocol.positive not in (None, *thresholds.calls):
        raise InputError(
            f"`positive` is '{protocol.positive}', which is no call of {ref}.",
            suggest(str(protocol.positive), thresholds.calls),
        )
    for name, control in protocol.controls.items():
        # A control of the wrong class may have the right score.
        if control.call not in thresholds.calls and (thresholds.by_class or control.call):
            raise InputError(
                f"The control {name} does not name one of the calls of {ref}.",
                f"Give it a `call` that it must get: {', '.join(thresholds.calls)}.",
            )
    if thresholds.scale == "percentile" and protocol.borderline >= 1:
        raise InputError(
            f"`borderline` is {protocol.borderline:g}, but the cuts of {ref} are percentiles, "
            "which run from 0 to 1.",
            "For five percentile points, write 0.05.",
        )
