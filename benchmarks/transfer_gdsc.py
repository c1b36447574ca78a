"""How well signatures trained on GDSC rank the NCI-60 lines, drug by drug.

    CONCORD_DATA=... python -m benchmarks.transfer_gdsc [RUN...] > by-drug.csv

A run is a method, trained on GDSC2. With `+gdsc1` after its name, the activity is the mean of both
GDSC screens' z-scores wherever both have the drug and the line.

The lines that the panels share are left out of GDSC. NCI-60's expression is the reference, and its
activities are used only for the figures. Data: Iorio 2016 (GDSC); Reinhold 2012 (NCI CellMiner).
"""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats, Outcome
from concord_contracts.errors import FitError
from concord_contracts.invariance import run_method
from concord_contracts.progress import quietly
from concord_registry.crossvalidation.folds import Fold, Plan
from concord_registry.plugins import Plugins
from concord_registry.training.components import Inputs
from concord_registry.training.fit import fit_model
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import Study, read_study
from concord_stats.performance import performance
from concord_stats.resampling import all_cores, run_tasks


@dataclass(frozen=True)
class Panels:
    """Activities rise with sensitivity. Shared drugs have GDSC2's names; `nci60` has no others."""

    folder: Path
    gdsc: pd.DataFrame
    gdsc1: pd.DataFrame
    nci60: pd.DataFrame

    @classmethod
    def read(cls) -> "Panels":
        folder = Path(os.environ.get("CONCORD_DATA", "../shared/data"))
        names = "gdsc/activity", "gdsc/activity_gdsc1", "gdsc/samples", "nci60_genes/activity"
        gdsc, gdsc1, lines, nci60 = (
            pd.read_csv(folder / f"{name}.csv", index_col="sample", dtype={"sample": str})
            for name in names
        )
        own = lines.index[lines["nci60_sample"].isna()]
        gdsc1 = gdsc1.rename(columns={theirs: d for d, theirs in _match(gdsc, gdsc1).items()})
        shared = pd.DataFrame({d: nci60[theirs] for d, theirs in _match(gdsc, nci60).items()})
        return cls(folder, -gdsc.reindex(own), -gdsc1.reindex(own), shared)

    def study(self, method: str) -> Study:
        training = {
            "expression": self.folder / "gdsc/expression.parquet",
            "clinical": self.gdsc.assign(unshared="yes"),
            "where": {"unshared": "yes"},
            "outcome": {"activity": self.nci60.columns[0], "sensitive": "high"},
        }
        reference = {"expression": self.folder / "nci60_genes/expression.parquet"}
        described = {"name": "transfer", "method": method, "intended_use": "A benchmark"}
        cohorts = {"training": training, "reference": reference}
        return read_study(described | {"cohorts": cohorts}, Plugins())

    def spearman(self, drug: str, lines: Cohort, scores: Floats) -> float:
        outcome = activity(self.nci60, drug, lines)
        known = outcome.known
        return float(performance(scores[known], outcome.take(known)))


def _match(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, str]:
    """Give their first name for each of our drugs, whatever the case and punctuation."""

    def spelling(drug: str) -> str:
        return re.sub(r"[\W_]", "", drug).casefold()

    names = {spelling(drug): drug for drug in reversed(theirs.columns)}
    return {drug: names[spelling(drug)] for drug in ours if spelling(drug) in names}


def z_scores(table: pd.DataFrame) -> pd.DataFrame:
    return (table - table.mean()) / table.std()


def averaged(gdsc: pd.DataFrame, gdsc1: pd.DataFrame) -> pd.DataFrame:
    """Average the screens' z-scores, for the drugs and lines of the first."""
    ours = z_scores(gdsc)
    return (ours + z_scores(gdsc1).reindex_like(ours).fillna(ours)) / 2


def activity(table: pd.DataFrame, drug: str, lines: Cohort) -> Outcome:
    return Outcome("activity", drug, table[drug].reindex(lines.samples).to_numpy())


def _transfer(
    shared: tuple[Panels, Fold, pd.DataFrame], drug: str, rng: np.random.Generator
) -> float:
    """Fit as `train` does and score the reference, without sample QC or a store."""
    panels, whole, activities = shared
    outcomes = {whole.folded: activity(activities, drug, whole.cohorts[whole.folded])}
    try:
        with quietly():
            cohorts = whole.prepared(outcomes)
            model = fit_model(whole.study, cohorts, stored=False)
    except FitError:
        return np.nan
    nci60 = cohorts.reference.select(model.fit.features)
    rho = panels.spearman(drug, nci60, run_method(whole.study.method, model.state, nci60.x))
    print(f"{whole.study.file.method}, {drug}: {rho:.4f}", file=sys.stderr)
    return rho


def summarise(panels: Panels, method: str, rho: pd.Series) -> None:
    """The mean depends on which drugs count as shared, so give it under each rule."""
    names = pd.read_csv(panels.folder / "nci60_genes/activity.csv", nrows=0).columns
    same = rho.index.str.casefold().isin(names.str.casefold())
    for rule, part in {
        "named alike but for case and punctuation": rho,
        "named alike but for case": rho[same],
    }.items():
        print(
            f"{method}: mean Spearman {part.mean():.3f} (SE {part.sem():.3f}) over {part.count()} "
            f"of the {len(part)} drugs {rule}",
            file=sys.stderr,
        )


def main(runs: list[str]) -> None:
    panels, table = Panels.read(), {}
    drugs, cohorts = list(panels.nci60), read_cohorts(panels.study("ridge").file.cohorts)
    for run in runs:
        method = run.removesuffix("+gdsc1")
        activities = panels.gdsc if run == method else averaged(panels.gdsc, panels.gdsc1)
        shared = (panels, Plan(panels.study(method), Inputs(cohorts)).whole(), activities)
        with all_cores():
            table[run] = pd.Series(run_tasks(_transfer, shared, drugs, 0, run), drugs)
        summarise(panels, run, table[run])
    pd.DataFrame(table).to_csv(sys.stdout, index_label="drug")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ridge", "ridge+gdsc1", "coxen-pcr"])
