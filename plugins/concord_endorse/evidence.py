"""What the repeated fits add up to: the consensus, the held-out C-index, and their diagnostics."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats, Outcome, Positions
from concord_contracts.diagnostics import Box, Boxes, Curves, Diagnostic, Series, Table
from concord_contracts.errors import FitError
from concord_contracts.method import Metric
from concord_endorse.params import EndorseParams
from concord_endorse.search import Selection
from concord_stats.performance import follow_up, performance

NEAR_MISSES = 50


class Evidence:
    """`risk` gives a part's prediction for its held-out samples. An empty consensus is refused."""

    def __init__(
        self,
        parts: Sequence[Selection],
        risk: Callable[[Selection], Floats],
        outcome: Outcome,
        names: Sequence[str],
        noun: str,
        params: EndorseParams,
    ) -> None:
        self._parts, self._names, self._noun = parts, names, noun
        self._chosen = self._shares([part.chosen for part in parts])
        self.consensus: Positions = np.flatnonzero(self._chosen > params.consensus)
        if not len(self.consensus):
            rule = "" if params.penalty == "minimum" else "use `penalty: minimum`, "
            raise FitError(
                f"No {noun} was chosen in over {params.consensus:.0%} of the {len(parts)} fits; "
                f"the most was {self._chosen.max():.0%}.",
                f"The data may hold no signal. Check the outcome, add patients, {rule}or lower "
                "`consensus`.",
            )
        # A part that chose nothing counts as 0.5. Leaving it out would flatter the method.
        figures = np.array([performance(-risk(part), outcome.take(part.held)) for part in parts])
        self._figures = figures[~np.isnan(figures)]
        if not len(self._figures):
            raise FitError(
                "No held-out fold has two patients whose outcomes can be ordered.", "Lower `folds`."
            )
        self._events = follow_up(outcome)[1].sum()

    def _shares(self, choices: Sequence[Positions]) -> Floats:
        return np.bincount(np.concatenate(choices), minlength=len(self._names)) / len(choices)

    def metrics(self) -> list[Metric]:
        note = f"mean of {len(self._figures)} folds, each scored by a choice made without it"
        return [Metric(name="c_index", value=self._figures.mean(), basis="held-out", note=note)]

    def cautions(self) -> list[str]:
        # Repeats reuse the patients, so the events set the error: by chance, each one's rank among
        # those at risk is uniform, and weighing them by pairs adds a third to the variance.
        if self._figures.mean() > 0.5 + 2 / np.sqrt(9 * self._events):
            return []
        return [
            f"The held-out C-index, {self._figures.mean():.2f}, is no better than chance with "
            f"{self._events:.0f} events."
        ]

    def diagnostics(self) -> list[Diagnostic]:
        held_out = Boxes(
            title="Held-out C-index",
            note="One value for each fold of each repeat.",
            y_label="C-index",
            boxes=[Box(label="held-out folds", values=self._figures.tolist())],
            y_marks=[0.5],
        )
        return [self._table(), held_out, _penalty_curve(self._parts[0])]

    def _table(self) -> Table:
        frame = pd.DataFrame(
            {
                self._noun: self._names,
                "chosen": self._chosen,
                "by_lasso": self._shares([part.selected for part in self._parts]),
                "consensus": np.isin(np.arange(len(self._names)), self.consensus),
            }
        )
        frame = frame[self._chosen > 0].sort_values("chosen", ascending=False, kind="stable")
        sizes = [len(part.chosen) for part in self._parts]
        return Table.of(
            "Selection",
            frame.head(len(self.consensus) + NEAR_MISSES),
            f"Shares of {len(sizes)} fits; `by_lasso` leaves out choices by correlation. The "
            f"consensus has {len(self.consensus)} {self._noun}(s), of {len(frame):,} ever chosen. "
            f"The median fit chose {np.median(sizes):g}, and {sizes.count(0)} chose none.",
        )


def _penalty_curve(part: Selection) -> Curves:
    series = Series(
        label="deviance and its standard error",
        x=part.penalties.tolist(),
        y=part.deviance.tolist(),
        low=(part.deviance - part.standard_error).tolist(),
        high=(part.deviance + part.standard_error).tolist(),
    )
    return Curves(
        title="Choice of penalty",
        note="In the first training part; each part makes its own choice.",
        x_label="Penalty",
        y_label="Inner held-out deviance per event",
        series=[series],
        log_x=True,
        x_marks=[part.penalties[part.index]],
    )
