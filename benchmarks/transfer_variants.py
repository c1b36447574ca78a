"""Two tries at beating `ridge` from GDSC to NCI-60, chosen by cross-validation within GDSC.

    CONCORD_DATA=... python -m benchmarks.transfer_variants

- Weighted: a gene's penalty is divided by its absolute correlation with the activity.
- Borrowed: a share of the activity is replaced by what the line's other drugs predict for it.

NCI-60's activities are used only after the choice is printed.
Data: Iorio 2016 (GDSC2); Reinhold 2012 (NCI CellMiner).
"""

import numpy as np
import pandas as pd

from benchmarks.transfer_gdsc import Panels
from concord_contracts.cohort import Floats, Outcome, Positions
from concord_linear.solving import Spectrum
from concord_registry.training.roles import read_cohorts
from concord_stats.markers import correlation
from concord_stats.performance import performance
from concord_stats.resampling import one_thread
from concord_stats.scaling import standardise

FOLDS = 3
SHARES = {"": 0, ", a third borrowed": 1 / 3, ", two thirds borrowed": 2 / 3}


class Lines:
    """Both panels, each standardised by itself, under one kernel that every drug shares."""

    def __init__(self, x: Floats, activities: pd.DataFrame) -> None:
        self.x, self.kernel, self.activities = x.astype(np.float32), x @ x.T, activities

    def predict(self, drug: str, fitted: Positions, new: Positions) -> dict[str, Floats]:
        table = self.activities.iloc[fitted]
        fitted, table = fitted[table[drug].notna()], table[table[drug].notna()]
        y, others = table[drug].to_numpy(), table.drop(columns=drug)
        others = Spectrum.of(((others - others.mean()) / others.std()).fillna(0).to_numpy())
        unexplained = _best(others, y)[1]
        weights = np.abs(correlation(self.x[fitted], y))
        rows = np.concatenate([fitted, new])
        weighted = self.x[rows] * np.sqrt(weights / weights.mean(), dtype=np.float32)
        kernels = {"ridge": self.kernel[np.ix_(rows, rows)], "weighted": weighted @ weighted.T}
        predictions, penalty = {}, None
        for name, kernel in kernels.items():
            own, across = np.split(kernel[:, : len(y)].astype(float), [len(y)])
            mean = own.mean(axis=0)
            spectrum = Spectrum.of_kernel(own - mean - mean[:, None] + mean.mean())
            # The weights have seen every line, so leave-one-out can only judge the plain kernel.
            penalty = penalty or _best(spectrum, y)[0]
            for label, share in SHARES.items():
                dual = spectrum.dual(y - share * unexplained, penalty)
                predictions[name + label] = across @ (dual - dual.mean())
        return predictions


def _best(spectrum: Spectrum, y: Floats) -> tuple[float, Floats]:
    residuals = spectrum.left_out(y, spectrum.penalties)
    best = (residuals**2).mean(axis=0).argmin()
    return spectrum.penalties[best], residuals[:, best]


def _within_gdsc(lines: Lines, drug: str) -> pd.Series:
    y = lines.activities[drug].to_numpy()
    fold, figures = np.random.default_rng(0).permutation(len(y)) % FOLDS, []
    for number in range(FOLDS):
        held = np.flatnonzero((fold == number) & ~np.isnan(y))
        scores = pd.DataFrame(lines.predict(drug, np.flatnonzero(fold != number), held))
        rho = performance(scores.to_numpy(), Outcome("activity", drug, y[held]))
        figures.append(pd.Series(rho, scores.columns))
    return pd.DataFrame(figures).mean()


def _report(title: str, by_drug: pd.DataFrame) -> None:
    gains = by_drug.sub(by_drug["ridge"], axis=0)
    table = pd.DataFrame({"spearman": by_drug.mean(), "gain": gains.mean(), "se": gains.sem()})
    print(f"{title}, {len(by_drug)} drugs\n{table.round(4)}\n", flush=True)


@one_thread()
def main() -> None:
    panels = Panels.read()
    cohorts = read_cohorts(panels.study("ridge").file.cohorts)
    gdsc, nci60 = cohorts.by_role["training"][0].cohort, cohorts.reference.cohort
    genes = gdsc.features.intersection(nci60.features)
    x = np.vstack([standardise(cohort.select(genes).x) for cohort in (gdsc, nci60)])
    lines, drugs = Lines(x, panels.gdsc.reindex(gdsc.samples)), list(panels.nci60)
    # Every second drug is enough to choose, at half the cost.
    within = pd.DataFrame([_within_gdsc(lines, drug) for drug in drugs[::2]])
    _report("Within GDSC", within)
    print(f"Chosen: {within.mean().idxmax()}\n", flush=True)
    rows = np.split(np.arange(len(x)), [len(gdsc.samples)])
    across = [
        {name: panels.spearman(drug, nci60, s) for name, s in lines.predict(drug, *rows).items()}
        for drug in drugs
    ]
    _report("On NCI-60", pd.DataFrame(across))


if __name__ == "__main__":
    main()
