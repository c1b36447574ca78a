"""The patients who are analysed: each has a call and an outcome."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from concord_contracts.cohort import Flags, Floats, Outcome
from concord_registry.signatures.document import Signature
from concord_stats.survival import outlived_an_event


@dataclass(frozen=True, eq=False)
class Patients:
    """`observed` is the outcome in the clinical table's own direction; `outcome` is turned."""

    signature: Signature
    score: Floats
    call: NDArray[np.object_]
    outcome: Outcome
    observed: Outcome
    covariates: pd.DataFrame
    arm: pd.Series[str] | None = None

    @property
    def n(self) -> int:
        return len(self.score)

    @property
    def direction(self) -> int:
        """What to multiply a score by, so that higher predicts a better outcome."""
        return 1 if self.signature.meaning.favourable == "high" else -1

    @property
    def benefit(self) -> Floats:
        return self.direction * self.score

    @property
    def groups(self) -> dict[str, Flags]:
        """Each call's members, lowest call first. A group may be empty."""
        return {call: self.call == call for call in self.signature.thresholds.calls}

    @property
    def positives(self) -> dict[str, Flags]:
        """For each frozen cut, the calls on its favourable side and who has them."""
        calls = self.signature.thresholds.calls[:: self.direction]
        sides = (calls[start:] for start in range(1, len(calls)))
        return {" or ".join(side): np.isin(self.call, side) for side in sides}

    @property
    def obstacle(self) -> str:
        """Why the outcome can be related to nothing, if that is so."""
        outcome = self.outcome
        if outcome.event is not None:
            if not outcome.event.any():
                return "there are no events"
            ordered = outlived_an_event(outcome.values, outcome.event)
            return "" if ordered else "nobody was followed past an event"
        if np.ptp(outcome.values) > 0:
            return ""
        if outcome.kind == "activity":
            return "every sample has the same activity"
        return "every patient responded" if outcome.values[0] else "no patient responded"

    @property
    def call_obstacle(self) -> str:
        """Why the calls cannot be compared, if that is so."""
        same = len(set(self.call)) == 1
        return self.obstacle or (f"everyone was called {self.call[0]}" if same else "")

    def linear(self, scores: Floats) -> Floats:
        """Put scores on the scale that models and tests use: a ratio's is its logarithm."""
        if self.signature.meaning.unit != "ratio":
            return scores
        return np.log(np.maximum(scores, np.finfo(float).tiny))


def nobody(call: str) -> str:
    return f"nobody was called {call}"
