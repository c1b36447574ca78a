"""Scoring patients."""

from collections.abc import Sequence

import pandas as pd

from concord_registry.cohorts.tables import Source
from concord_registry.registry.base import Base
from concord_registry.scoring import score


class Scoring(Base):
    def score(
        self, ref: str, expression: Source | Sequence[Source], *, expect: str | None = None
    ) -> pd.DataFrame:
        """Score with a locked version, and record the results before returning them.

        `expression` is a DataFrame or a path, or a list of them. `expect` refuses any digest that
        does not start so. The result's `attrs` hold the score's `meaning`, the `thresholds`, any
        `warnings` and the ledger `entry`.
        """
        if isinstance(expression, str) or not isinstance(expression, Sequence):
            expression = [expression]
        return score(self._store, self._scorers, ref, expression, expect)
