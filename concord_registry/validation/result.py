"""What a validation found."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from concord_contracts.errors import NotFoundError, suggest
from concord_registry.validation.intake import Flow
from concord_registry.validation.leakage import Leakage
from concord_registry.validation.patients import Patients
from concord_registry.validation.statistic import Statistic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from concord_registry.reports import Report


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """The first statistic is the headline.

    `basis` is `apparent` if samples that leaked were kept, and `unverified` if independence could
    not be shown, as `leakage.gaps` explains.
    `look` counts the validations of this signature's name so far, this one included. `entry` and
    `time` are the ledger's. `expression` has the heaviest genes, in SDs of the reference.
    """

    version: str
    digest: str
    state: str
    source: str
    cohort: str
    outcome: str
    asked: dict[str, Any]
    basis: Literal["apparent", "unverified", "independent"]
    flow: Flow
    statistics: list[Statistic]
    leakage: Leakage
    warnings: list[str]
    patients: Patients
    expression: pd.DataFrame
    no_calls: dict[str, str]
    look: int = 0
    entry: int = 0
    time: str = ""

    @property
    def n(self) -> int:
        return self.flow.analysed

    @property
    def headline(self) -> Statistic:
        return self.statistics[0]

    @property
    def label(self) -> str:
        """The basis in words."""
        return "independence unverified" if self.basis == "unverified" else self.basis

    @property
    def not_computed(self) -> list[str]:
        """A sentence for each reason why something could not be computed."""
        titles: dict[str, list[str]] = {}
        for statistic in self.statistics:
            if not statistic.computed:
                titles.setdefault(statistic.note, []).append(statistic.title)
        return [f"Not computed ({why}): {'; '.join(what)}." for why, what in titles.items()]

    def get(self, name: str, of: str | None = None) -> Statistic:
        """Give the first statistic of that name, or the one about `of`."""
        named = [statistic for statistic in self.statistics if statistic.name == name]
        if not named:
            known = {statistic.name for statistic in self.statistics}
            raise NotFoundError(f"This validation has no '{name}'.", suggest(name, known))
        for statistic in named:
            if of in (None, statistic.of):
                return statistic
        raise NotFoundError(
            f"There is no {name} of '{of}'.", suggest(of or "", (s.of for s in named))
        )

    def table(self) -> pd.DataFrame:
        columns = ["name", "of", "n", "estimate", "low", "high", "p", "note"]
        rows = pd.DataFrame([asdict(statistic) for statistic in self.statistics])[columns]
        numbers = rows.astype(dict.fromkeys(columns[3:7], float))
        return numbers.rename(columns={"name": "statistic"}).assign(basis=self.basis)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain data, as `--json` writes it."""
        headline, signature = self.headline, self.patients.signature
        return {
            "version": self.version,
            "digest": self.digest,
            "source": self.source,
            "cohort": self.cohort,
            "outcome": self.outcome,
            "asked": self.asked,
            "basis": self.basis,
            "n": self.n,
            headline.name: {
                "estimate": headline.estimate,
                "low": headline.low,
                "high": headline.high,
            },
            "meaning": str(signature.meaning),
            "thresholds": signature.thresholds.model_dump(),
            "flow": asdict(self.flow),
            "statistics": [asdict(statistic) for statistic in self.statistics],
            "not_computed": self.not_computed,
            "no_calls": self.no_calls,
            "leakage": asdict(self.leakage),
            "warnings": self.warnings,
            "look": self.look,
            "entry": self.entry,
        }

    def report(self) -> Report:
        """Give the report: `save` writes its HTML, and `save_plots` its SVG or PNG files."""
        return self._report

    def figures(self) -> dict[str, Figure]:
        return self._report.figures()

    @cached_property
    def _report(self) -> Report:
        from concord_registry.validation.report import validation_report

        return validation_report(self)

    def __repr__(self) -> str:
        headline = f"{self.headline.label} {self.headline.figure}"
        return f"<Validation of {self.version}: {headline}, n = {self.n}, {self.label}>"
