"""The demo's endorse part: a prognostic gene set and its risk groups."""

from concord_registry.demo.stage import Stage

STUDY = """\
name: prognosis
method: endorse
intended_use: SIMULATED risk of death, for demonstration only
seed: 0
params: {repeats: 1}  # The default, 50, is the paper's.
cohorts:
  training:
    expression: simulated/discovery.csv
    clinical: simulated/discovery-clinical.csv
    outcome: {time: months, event: died}
    covariates: [age]
"""


def tell(stage: Stage) -> None:
    stage.heading("Find a prognostic gene set, and give new patients a hazard ratio and risk group")
    stage.write("prognosis.yaml", STUDY)
    stage.run("train prognosis.yaml")
    stage.run("lock prognosis:1 --reason 'frozen before validation'")
    stage.run("score prognosis simulated/validation.csv -o risks.csv")
