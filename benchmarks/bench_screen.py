"""`concord screen` with ridge, against the same folds in scikit-learn. Both read Parquet.

As in real panels, each drug lacks a few lines of its own. The peer scales each fold once, and fits
together the drugs that have the same lines. With no blank at all that would be a single fit.
"""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Row, timed
from concord_contracts.cohort import Outcome
from concord_linear.ridge import PENALTIES
from concord_registry import Registry
from concord_stats.resampling import folds

LINES, GENES, DRUGS, FOLDS = 60, 20_000, 100, 5
BLANK = 0.03


def simulate(folder: Path, drugs: int = DRUGS) -> dict:
    rng = np.random.default_rng(0)
    hidden, ids = rng.normal(size=(LINES, 10)), [f"L{i:02d}" for i in range(LINES)]
    x = hidden @ rng.normal(size=(10, GENES)) + rng.normal(0, 3, (LINES, GENES))
    y = hidden @ rng.normal(size=(10, drugs)) + rng.normal(0, 3, (LINES, drugs))
    y[rng.random(y.shape) < BLANK] = np.nan
    genes = pd.DataFrame(x, ids).add_prefix("G").T.rename_axis("feature")
    genes.reset_index().to_parquet(folder / "lines.parquet")
    pd.DataFrame(y, ids).add_prefix("drug").to_csv(folder / "activity.csv", index_label="sample")
    training = {
        "expression": folder / "lines.parquet",
        "clinical": folder / "activity.csv",
        "outcome": {"activity": "drug0", "sensitive": "high"},
    }
    study = {"name": "bench", "method": "ridge", "intended_use": "A benchmark"}
    return study | {"cohorts": {"training": training}}


def _peer(folder: Path) -> pd.Series:
    x = pd.read_parquet(folder / "lines.parquet").set_index("feature").to_numpy().T
    activity = pd.read_csv(folder / "activity.csv", index_col="sample")
    dealt = folds(Outcome("activity", "", np.zeros(LINES)), FOLDS, np.random.default_rng(0))
    figures = pd.DataFrame(np.nan, range(FOLDS), activity.columns)
    for number in range(FOLDS):
        held = dealt == number
        z = StandardScaler().fit(x[~held]).transform(x)
        lines = activity[~held].notna().apply(lambda known: known.to_numpy().tobytes())
        for drugs in lines.groupby(lines).groups.values():
            fitted = ~held & activity[drugs[0]].notna().to_numpy()
            rest = z[fitted]
            model = RidgeCV(PENALTIES * rest.var(axis=0, ddof=1).sum(), alpha_per_target=True)
            predicted = model.fit(rest, activity.loc[fitted, drugs]).predict(z[held])
            for drug, scores in zip(drugs, predicted.reshape(held.sum(), -1).T, strict=True):
                seen = activity.loc[held, drug].to_numpy()
                known = ~np.isnan(seen)
                figures.loc[number, drug] = spearmanr(scores[known], seen[known]).statistic
    return figures.mean()


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, joblib.parallel_config(backend="sequential"):
        folder = Path(name)
        study, registry = simulate(folder), Registry(folder / "store")
        seconds, table = timed(lambda: registry.screen(study, folds=FOLDS), 2)
        peer_seconds, expected = timed(lambda: _peer(folder), 1)
    gap = (table.set_index("drug")["estimate"] - expected).abs().max(skipna=False)
    if not gap < 1e-9:
        raise RuntimeError(f"The held-out figures differ from scikit-learn's by {gap}.")
    job = f"screen: ridge, {DRUGS} drugs, {LINES} x {GENES:,}, {FOLDS} folds and a whole fit each"
    agreement = f"held-out Spearman within {gap:.0e}"
    return [
        Row(job, seconds, "scikit-learn RidgeCV, folds only", peer_seconds, agreement=agreement)
    ]
