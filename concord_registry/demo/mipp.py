"""The demo's mipp part: from plate readings to a classifier on a few genes."""

import numpy as np
import pandas as pd

from concord_contracts.simulation import cell_lines
from concord_registry.demo.stage import Stage

DOSES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
STUDY = """\
name: fictinib-mipp
method: mipp
intended_use: SIMULATED sensitivity to fictinib from a few genes, for demonstration only
seed: 0
params: {splits: 10, nested_repeats: 2}
cohorts:
  training:
    expression: simulated/lines.csv
    clinical: fictinib-activity.csv
    outcome: {response: fictinib_sensitive}
"""


def simulated_readings(drug: str) -> pd.DataFrame:
    """Percent viability in triplicate. A line's log10 GI50 falls as its activity rises."""
    activity = cell_lines().clinical[drug]
    names = ["sample", "dose", "replicate"]
    readings = pd.MultiIndex.from_product([activity.index, DOSES, [1, 2, 3]], names=names).to_frame(
        index=False
    )
    gi50 = 10 ** (-1 - 0.8 * readings["sample"].map(activity))
    noise = np.random.default_rng(0).normal(0, 5, len(readings))
    viability = 100 / (1 + readings["dose"] / gi50) + noise
    return readings.assign(drug=drug, response=viability.round(1))


def tell(stage: Stage) -> None:
    stage.heading("Fit dose-response curves, then find a few genes that tell the classes apart")
    simulated_readings("fictinib").to_csv("simulated/readings.csv", index=False)
    stage.run("doses simulated/readings.csv --scale viability --unit uM -o fictinib-activity.csv")
    stage.write("fictinib-mipp.yaml", STUDY)
    stage.run("train fictinib-mipp.yaml")
