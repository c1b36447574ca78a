"""Small studies for cross-validation and screens."""

import numpy as np
import pandas as pd
import yaml

from concord_contracts.simulation import Simulated, cell_lines, patients
from tests.support import cohort, study


def narrow(simulated, genes=150):
    return Simulated(simulated.expression.iloc[:, :genes], simulated.clinical)


LINES, PATIENTS = narrow(cell_lines()), narrow(patients())
ACTIVITY = {"activity": "simulatin", "sensitive": "high"}
RESPONSE = {"response": "response"}


def ridge(training=None, name="sim", **roles):
    training = training or cohort(LINES, outcome=ACTIVITY)
    return study(name=name, method="ridge", cohorts={"training": training, **roles})


def noise(seed, count=40, genes=60, drugs=1):
    """Co-expressed genes, and outcomes that have nothing to do with them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4)) @ rng.normal(size=(4, genes)) + rng.normal(size=(count, genes))
    ids = [f"S{i:03d}" for i in range(count)]
    clinical = pd.DataFrame(rng.normal(size=(count, drugs)), ids).add_prefix("drug")
    return Simulated(
        pd.DataFrame(x, ids).add_prefix("G"), clinical.rename(columns={"drug0": "simulatin"})
    )


def written(folder, described):
    """Write an in-memory study as files."""
    cohorts = {role: dict(keys) for role, keys in described["cohorts"].items()}
    for role, keys in cohorts.items():
        for key in {"expression", "clinical"} & set(keys):
            keys[key].to_csv(folder / f"{role}-{key}.csv")
            keys[key] = f"{role}-{key}.csv"
    path = folder / f"{described['name']}.yaml"
    path.write_text(yaml.safe_dump(described | {"cohorts": cohorts}))
    return path
