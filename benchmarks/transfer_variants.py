"""Tries at beating `ridge` from GDSC to NCI-60, chosen within GDSC.

    CONCORD_DATA=... python -m benchmarks.transfer_variants

A variant pairs a kernel (which genes count) with a target (what is borrowed from other screens and
drugs). To mimic a change of panel, the folds hold out whole clusters of expression, and are judged
by both GDSC screens. Only the chosen variant meets NCI-60's activities.
Data: Iorio 2016 (GDSC); Reinhold 2012 (NCI CellMiner).
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import solve

from benchmarks.transfer_gdsc import Panels, averaged, summarise, z_scores
from concord_contracts.cohort import Floats, Outcome, Positions
from concord_registry.training.roles import read_cohorts
from concord_stats.performance import performance
from concord_stats.resampling import one_thread
from concord_stats.scaling import standardise

FOLDS, CLUSTERS, OWN_GENES, FEWEST_JUDGED = 4, 20, 200, 21
PLAIN = "ridge"
# A constant added to a kernel whose diagonal is about 1 acts as an almost free intercept.
INTERCEPT = 10


def _kernel(x: Floats) -> Floats:
    return x @ x.T / x.shape[1]


def _dual(kernel: Floats, y: Floats) -> Floats:
    """The penalty is the number of genes, about where leave-one-out puts it on GDSC."""
    system = kernel + np.eye(len(y), dtype=np.float32)
    return solve(system, y.astype(np.float32), assume_a="pos", check_finite=False)


def _from_the_others(table: pd.DataFrame) -> pd.DataFrame:
    """Predict each column from all the others, by ridge regression."""
    y = table.to_numpy()
    precision = np.linalg.inv(y.T @ y + 0.3 * len(y) * np.eye(y.shape[1]))
    return table - y @ precision / np.diag(precision)


def predict(
    x: Floats, gdsc: pd.DataFrame, gdsc1: pd.DataFrame, drugs: list[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Fit on the first rows of `x`, which the tables describe, and predict the rest."""
    n, own, both = len(gdsc), z_scores(gdsc), averaged(gdsc, gdsc1)
    every = own.join(z_scores(gdsc1).add_prefix("1:")).fillna(0)
    borrowed, general = _from_the_others(every), own.mean(axis=1)
    centred, plain = x[:n] - x[:n].mean(axis=0), _kernel(x)
    use = ((centred.T @ _dual(plain[:n, :n], every.to_numpy())) ** 2).sum(axis=1)
    weighted = _kernel(x * np.sqrt(use / use.mean()))
    for drug in drugs:
        known = own[drug].notna()
        fitted, y, g = np.flatnonzero(known), own[drug], general[known]
        targets = {
            "": y,
            ", with GDSC1": both[drug],
            ", borrowed": (y + borrowed[drug]) / 2,
            ", with GDSC1, borrowed": (both[drug] + borrowed[drug]) / 2,
            ", half of general sensitivity removed": y - g * (g @ y[known]) / (g @ g) / 2,
        }
        table = pd.DataFrame(targets)[known]
        specific = every[drug] - general * (general @ every[drug]) / (general @ general)
        top = np.argsort(-np.abs(specific.to_numpy(np.float32) @ centred))[:OWN_GENES]
        kernels = {
            PLAIN: plain,
            "fourfold penalty": plain / 4,
            "genes weighted by all drugs": weighted,
            "the drug's own genes weighted": 0.8 * plain + 0.2 * _kernel(x[:, top]),
        }
        scores = {}
        for name, kernel in kernels.items():
            dual = _dual(kernel[np.ix_(fitted, fitted)] + INTERCEPT, (table - table.mean()).values)
            made = (kernel[n:, fitted] @ dual).T
            scores |= {name + label: column for label, column in zip(targets, made, strict=True)}
        yield drug, pd.DataFrame(scores)


def _cluster_folds(x: Floats) -> Positions:
    values, vectors = np.linalg.eigh(_kernel(x))
    tree = linkage(vectors[:, -30:] * np.sqrt(values[-30:]), "ward")
    cluster, fold = fcluster(tree, CLUSTERS, "maxclust"), np.full(len(x), -1)
    for number in pd.Series(cluster).value_counts().index:
        fold[cluster == number] = np.bincount(fold[fold >= 0], minlength=FOLDS).argmin()
    return fold


def _within_gdsc(x: Floats, screens: dict[str, pd.DataFrame], drugs: list[str]) -> pd.DataFrame:
    """Give each variant's mean held-out Spearman, by the screen that judges."""
    fold, figures = _cluster_folds(x), {}
    for number in range(FOLDS):
        held = fold == number
        rest = [table[~held] for table in screens.values()]
        for drug, scores in predict(np.vstack([x[~held], x[held]]), *rest, drugs):
            for judge, table in screens.items():
                seen = Outcome("activity", drug, table.reindex(columns=[drug]).values[held, 0])
                if seen.known.sum() >= FEWEST_JUDGED:
                    rho = performance(scores.to_numpy()[seen.known], seen.take(seen.known))
                    figures[judge, drug, number] = pd.Series(rho, scores.columns)
    return pd.DataFrame(figures).T.groupby(level=[0, 1]).mean().groupby(level=0).mean().T


@one_thread()
def main() -> None:
    panels = Panels.read()
    cohorts = read_cohorts(panels.study("ridge").file.cohorts)
    gdsc, nci60 = cohorts.by_role["training"][0].cohort, cohorts.reference.cohort
    genes, drugs = gdsc.features.intersection(nci60.features), list(panels.nci60)
    x, new = (standardise(cohort.select(genes).x).astype(np.float32) for cohort in (gdsc, nci60))
    tested = panels.gdsc.reindex(gdsc.samples).notna().any(axis=1).to_numpy()
    x, lines = x[tested], gdsc.samples[tested]
    screens = {"GDSC2": panels.gdsc.loc[lines], "GDSC1": panels.gdsc1.loc[lines]}
    within = _within_gdsc(x, screens, drugs)
    chosen = within.mean(axis=1).idxmax()
    print(f"{within.round(4).to_string()}\nChosen: {chosen}", flush=True)
    scores = dict(predict(np.vstack([x, new]), *screens.values(), drugs))
    for name in (PLAIN, chosen):
        rho = {drug: panels.spearman(drug, nci60, s[name].to_numpy()) for drug, s in scores.items()}
        summarise(panels, name, pd.Series(rho))


if __name__ == "__main__":
    main()
