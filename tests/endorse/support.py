import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Cohorts, Outcome
from concord_contracts.params import InputFile
from concord_contracts.simulation import patients
from concord_endorse.method import Endorse
from concord_endorse.model import EndorseParams
from concord_stats.scaling import standardise
from tests.support import study

QUICK = {"repeats": 1, "folds": 5, "inner_folds": 5}
OUTCOME = {"time": "months", "event": "died"}


def prognosis(clinical=None, **changes):
    simulated = patients()
    training = {
        "expression": simulated.expression,
        "clinical": simulated.clinical if clinical is None else clinical,
        "outcome": OUTCOME,
    }
    chosen = {"name": "prognosis", "method": "endorse", "params": QUICK}
    return study(**chosen | {"cohorts": {"training": training}} | changes)


def planted(seed=0, effect=0.8, samples=200, genes=60):
    """G0 and G1 raise the risk, and G2 lowers it. G3 and G4 merely follow G0."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(samples, genes))
    x[:, 3:5] = x[:, :1] + 0.5 * x[:, 3:5]
    time = rng.exponential(np.exp(-effect * (x[:, 0] + x[:, 1] - x[:, 2])))
    outcome = Outcome("survival", "death", time, (rng.random(samples) < 0.7).astype(float))
    ids, names = ([f"{p}{i}" for i in range(n)] for p, n in (("P", samples), ("G", genes)))
    return Cohort(pd.Index(ids), pd.Index(names), standardise(x), outcome)


def fit(cohort, reference=None, seed=0, **params):
    if "gene_sets" in params:
        params["gene_sets"] = InputFile(params["gene_sets"], None)
    cohorts = Cohorts((cohort,), reference or cohort)
    return Endorse().fit(cohorts, EndorseParams(**QUICK | params), seed)


def write_gmt(path, **sets):
    path.write_text("".join("\t".join([name, "", *genes]) + "\n" for name, genes in sets.items()))
    return path
