"""How well signatures trained on GDSC rank the NCI-60 lines, drug by drug.

    CONCORD_DATA=... python -m benchmarks.transfer_gdsc [METHOD...] > by-drug.csv

The lines that the panels share are left out of GDSC. NCI-60's expression is the reference, and its
activities are used only for the figures. Data: Iorio 2016 (GDSC2); Reinhold 2012 (NCI CellMiner).
"""

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats, Outcome
from concord_contracts.errors import FitError
from concord_registry.cohorts.loading import aligned
from concord_registry.plugins import Plugins
from concord_registry.training.fitting import fit_signature
from concord_registry.training.folding import quietly
from concord_registry.training.roles import StudyCohorts, read_cohorts
from concord_registry.training.study import Study, read_study
from concord_stats.performance import performance
from concord_stats.resampling import all_cores, run_tasks


@dataclass(frozen=True)
class Panels:
    """Activities rise with sensitivity. `nci60` has the shared drugs, under GDSC's names."""

    folder: Path
    gdsc: pd.DataFrame
    nci60: pd.DataFrame

    @classmethod
    def read(cls) -> "Panels":
        folder = Path(os.environ.get("CONCORD_DATA", "../shared/data"))
        gdsc, lines, nci60 = (
            pd.read_csv(folder / name, index_col="sample", dtype={"sample": str})
            for name in ("gdsc/activity.csv", "gdsc/samples.csv", "nci60_genes/activity.csv")
        )
        theirs = {_spelling(drug): drug for drug in reversed(nci60.columns)}
        shared = {d: nci60[theirs[_spelling(d)]] for d in gdsc if _spelling(d) in theirs}
        own = lines.index[lines["nci60_sample"].isna()]
        return cls(folder, -gdsc.reindex(own), pd.DataFrame(shared))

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
        known = outcome.known & ~np.isnan(scores)
        return float(performance(scores[known], outcome.take(known)))


def _spelling(drug: str) -> str:
    return re.sub(r"[\W_]", "", drug).casefold()


def activity(table: pd.DataFrame, drug: str, lines: Cohort) -> Outcome:
    return Outcome("activity", drug, table[drug].reindex(lines.samples).to_numpy())


def _transfer(
    shared: tuple[Panels, Study, StudyCohorts], drug: str, rng: np.random.Generator
) -> float:
    """Do what `train` and `score` do, without reading the files again or keeping a store."""
    panels, study, cohorts = shared
    gdsc, nci60 = cohorts.by_role["training"][0], cohorts.reference.cohort
    lines = replace(gdsc.cohort, outcome=activity(panels.gdsc, drug, gdsc.cohort))
    cohorts = StudyCohorts(cohorts.by_role | {"training": [gdsc.with_cohort(lines)]})
    try:
        with quietly():
            scorer = fit_signature(study, cohorts, Plugins()).scorer
    except FitError:
        return np.nan
    rho = panels.spearman(drug, nci60, scorer.score(aligned(nci60, scorer.reads).x).score)
    print(f"{study.file.method}, {drug}: {rho:.4f}", file=sys.stderr)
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


def main(methods: list[str]) -> None:
    panels, table = Panels.read(), {}
    drugs, cohorts = list(panels.nci60), read_cohorts(panels.study("ridge").file.cohorts)
    for method in methods:
        with all_cores():
            shared = (panels, panels.study(method), cohorts)
            table[method] = pd.Series(run_tasks(_transfer, shared, drugs, 0, method), drugs)
        summarise(panels, method, table[method])
    pd.DataFrame(table).to_csv(sys.stdout, index_label="drug")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ridge", "coxen-pcr"])
