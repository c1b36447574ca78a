"""One figure of a validation, or the reason why there is none."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
from scipy.special import ndtri
from scipy.stats import binomtest

Z = float(ndtri(0.975))


@dataclass(frozen=True)
class Statistic:
    """`name` is fixed, and `of` says which call, term or time it is about.

    `low` and `high` are 95% limits. A number that cannot be computed is None, and `note` says why.
    """

    name: str
    label: str
    of: str = ""
    n: int | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    note: str = ""

    def __post_init__(self) -> None:
        for field in ("estimate", "low", "high", "p"):
            value = getattr(self, field)
            finite = value is not None and math.isfinite(value)
            object.__setattr__(self, field, float(value) if finite else None)

    @property
    def computed(self) -> bool:
        return self.estimate is not None or self.p is not None

    @property
    def title(self) -> str:
        return f"{self.label} ({self.of})" if self.of else self.label

    @property
    def figure(self) -> str:
        """The estimate and its limits as text."""
        if self.estimate is None:
            return "" if self.computed else "not computed"
        if self.low is None and self.high is None:
            return _number(self.estimate)
        return f"{_number(self.estimate)} ({_number(self.low)} to {_number(self.high)})"

    @property
    def p_text(self) -> str:
        return "" if self.p is None else "<0.0001" if self.p < 1e-4 else f"{self.p:.2g}"


def _number(value: float | None) -> str:
    if value is None:
        return "not reached"
    return f"{value:.0f}" if value.is_integer() or abs(value) >= 99.95 else f"{value:#.3g}"


def share(name: str, label: str, of: str, count: int, total: int, if_empty: str) -> Statistic:
    """Give a proportion with its exact (Clopper-Pearson) interval."""
    if not total:
        return Statistic(name, label, of, 0, note=if_empty)
    low, high = binomtest(count, total).proportion_ci()
    return Statistic(name, label, of, total, count / total, low, high, note=f"{count} of {total}")


def within_unit(estimate: float, se: float) -> tuple[float, float, float]:
    """Give an estimate and its normal limits, clipped to 0 and 1."""
    return estimate, max(estimate - Z * se, 0), min(estimate + Z * se, 1)


def for_reading(statistics: Iterable[Statistic]) -> pd.DataFrame:
    rows = [(s.title, s.n, s.figure, s.p_text, s.note) for s in statistics]
    return pd.DataFrame(rows, columns=["statistic", "n", "estimate (95% limits)", "p", "note"])
