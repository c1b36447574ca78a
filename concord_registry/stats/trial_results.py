"""What simulating and analysing a trial find, as plain data. The reports read these."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from concord_contracts.cohort import Outcome
from concord_registry.outputs import to_records

if TYPE_CHECKING:
    from concord_registry.stats.findings import Statistic


def significance_level(margin: float | None) -> float:
    """Give the p-value below which a primary test succeeds. A margin's test is one-sided."""
    return 0.05 if margin is None else 0.025


@dataclass(frozen=True)
class Spread:
    """A figure's mean over the simulated trials, and the value that 95% of them stay within."""

    mean: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What to expect of a protocol under a scenario. Without an analysis, it has no power.

    `compared` of the `randomised` are in the primary comparison, which has `events`. `imbalance`
    is within a group, and `factor_imbalance` within one level of a factor in `by`. `groups` has
    the subjects to expect in each group and arm, and `target` is the power that was sought.
    """

    trial: str
    test: str
    alpha: float | None
    target: float | None
    replicates: int
    power: float | None
    type_i_error: float | None
    screened: Spread
    randomised: int
    compared: float | None
    events: float | None
    duration_months: Spread | None
    imbalance: Spread
    factor_imbalance: Spread | None
    groups: pd.DataFrame
    prevalence: Mapping[str, Mapping[str, float]]
    scenario: dict[str, Any]
    warnings: list[str]

    def standard_error(self, share: float | None) -> float | None:
        """Give the simulation error of `power` or `type_i_error`."""
        return None if share is None else math.sqrt(share * (1 - share) / self.replicates)

    def figures(self) -> dict[str, float | None]:
        """Give each figure under its name. One that does not apply is None."""
        figures: dict[str, float | None] = {}
        for name in ("power", "type_i_error"):
            share = getattr(self, name)
            figures |= {name: share, f"{name}_se": self.standard_error(share)}
        figures |= {"randomised": self.randomised, "compared": self.compared, "events": self.events}
        for name in ("screened", "duration_months", "imbalance", "factor_imbalance"):
            spread = getattr(self, name)
            figures |= {name: spread and spread.mean, f"{name}_95": spread and spread.high}
        return figures

    def table(self) -> pd.DataFrame:
        rows = [(name, value) for name, value in self.figures().items() if value is not None]
        return pd.DataFrame(rows, columns=["figure", "value"])

    def __repr__(self) -> str:
        power = "" if self.power is None else f", power {self.power:.3f}"
        return f"<Simulation of {self.trial}: {self.randomised} randomised{power}>"


@dataclass(frozen=True)
class Branch:
    """One box of a CONSORT diagram: the subjects of a group who were allocated to one `arm`.

    `changed` were given another arm or voided later, and are still analysed here. `randomised` is
    false for a fixed arm, and `compared` is true in the primary comparison.
    """

    group: str
    arm: str
    randomised: bool
    compared: bool
    allocated: int
    changed: int
    no_outcome: int

    @property
    def analysed(self) -> int:
        return self.allocated - self.no_outcome


@dataclass(frozen=True)
class Consort:
    """The flow of subjects. `excluded` counts, by reason, those who were allocated no arm."""

    assessed: int
    excluded: dict[str, int]
    branches: list[Branch]


@dataclass(frozen=True, eq=False, repr=False)
class TrialFindings:
    """All that one look at a trial's outcomes found.

    The first statistic is the primary `test`. If the protocol has none, `test` is empty and the
    statistics only describe each arm. `outcome` and `arms` have a row for each subject in the
    statistics, as does `marker`, their call on the interaction's signature. `look` counts the
    trial's analyses so far, this one included.
    """

    trial: str
    interim: bool
    test: str
    conclusion: str
    significant: bool | None
    margin: float | None
    strata: list[str]
    statistics: list[Statistic]
    consort: Consort
    baseline: pd.DataFrame
    outcome: Outcome
    arms: pd.Series[str]
    marker: pd.Series[str] | None
    warnings: list[str]
    source: str = ""
    columns: dict[str, Any] = field(default_factory=dict)
    look: int = 0
    entry: int = 0
    time: str = ""

    @property
    def primary(self) -> Statistic | None:
        return self.statistics[0] if self.test else None

    @property
    def label(self) -> str:
        return "interim" if self.interim else "final"

    def table(self) -> pd.DataFrame:
        columns = ["name", "of", "n", "estimate", "low", "high", "p", "note"]
        rows = pd.DataFrame([asdict(each) for each in self.statistics], columns=columns)
        numbers = rows.astype(dict.fromkeys(columns[3:7], float))
        return numbers.rename(columns={"name": "statistic"}).assign(analysis=self.label)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain data, as `--json` writes it. It names no subject."""
        return {
            "trial": self.trial,
            "analysis": self.label,
            "interim": self.interim,
            "test": self.test or None,
            "primary": self.primary and asdict(self.primary),
            "significant": self.significant,
            "conclusion": self.conclusion,
            "margin": self.margin,
            "strata": self.strata,
            "source": self.source,
            "outcome": self.columns,
            "n": len(self.arms),
            "statistics": [asdict(statistic) for statistic in self.statistics],
            "consort": asdict(self.consort),
            "baseline": to_records(self.baseline),
            "warnings": self.warnings,
            "look": self.look,
            "entry": self.entry,
        }

    def __repr__(self) -> str:
        return f"<{self.label.capitalize()} analysis of {self.trial}: {self.conclusion}>"
