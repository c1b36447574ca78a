"""`concord screen` with ridge, against the same folds in scikit-learn. Both read Parquet."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Row, timed
from concord_contracts.cohort import Outcome
from concord_linear.solving import PENALTIES
from concord_registry import Registry
from concord_stats.resampling import folds

LINES, GENES, DRUGS, FOLDS = 60, 20_000, 40, 5


def simulate(folder: Path, drugs: int = DRUGS) -> dict:
    rng = np.random.default_rng(0)
    hidden, ids = rng.normal(size=(LINES, 10)), [f"L{i:02d}" for i in range(LINES)]
    x = hidden @ rng.normal(size=(10, GENES)) + rng.normal(0, 3, (LINES, GENES))
    y = hidden @ rng.normal(size=(10, drugs)) + rng.normal(0, 3, (LINES, drugs))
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

    def figure(y: np.ndarray, held: np.ndarray) -> float:
        n = (~held).sum()
        model = make_pipeline(StandardScaler(), RidgeCV(PENALTIES * GENES * n / (n - 1)))
        return spearmanr(model.fit(x[~held], y[~held]).predict(x[held]), y[held]).statistic

    return activity.apply(
        lambda y: np.mean([figure(y.to_numpy(), dealt == number) for number in range(FOLDS)])
    )


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, joblib.parallel_config(backend="sequential"):
        folder = Path(name)
        study, registry = simulate(folder), Registry(folder / "store")
        seconds, table = timed(lambda: registry.screen(study, folds=FOLDS), 2)
        peer_seconds, expected = timed(lambda: _peer(folder), 2)
    gap = (table.set_index("drug")["estimate"] - expected).abs().max(skipna=False)
    if not gap < 1e-9:
        raise RuntimeError(f"The held-out figures differ from scikit-learn's by {gap}.")
    job = f"screen: ridge, {DRUGS} drugs, {LINES} x {GENES:,}, {FOLDS} folds and a whole fit each"
    agreement = f"held-out Spearman within {gap:.0e}"
    return [
        Row(job, seconds, "scikit-learn RidgeCV, folds only", peer_seconds, agreement=agreement)
    ]
