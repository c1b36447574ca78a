"""The demo's first part: train, lock and score."""

from concord_registry.demo.stage import Stage

STUDY = """\
name: simulatin
method: coxen-pcr
intended_use: SIMULATED response to simulatin, for demonstration only
seed: 0
cohorts:
  training:
    expression: simulated/lines.csv
    clinical: simulated/lines-clinical.csv
    outcome: {activity: simulatin, sensitive: high}
  tuning:
    expression: simulated/discovery.csv
    clinical: simulated/discovery-clinical.csv
    outcome: {response: response}
"""


def tell(stage: Stage) -> None:
    stage.heading("Train a signature on cell lines, freeze it, and score new patients")
    stage.write("simulatin.yaml", STUDY)
    stage.run("train simulatin.yaml")
    stage.run("lock simulatin:1 --reason 'frozen before validation'")
    stage.run("score simulatin simulated/validation.csv -o scores.csv")
