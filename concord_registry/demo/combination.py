"""The demo's combination part: a model for each of two drugs, joined in both ways."""

from concord_contracts.simulation import Simulated, cell_lines
from concord_registry.demo.stage import Stage

DRUG = """\
name: {drug}-gem
method: coxen-lda
intended_use: SIMULATED probability of sensitivity to {drug}, for demonstration only
cohorts:
  training:
    expression: simulated/lines.csv
    clinical: simulated/lines-clinical.csv
    outcome: {{activity: {drug}, sensitive: high}}
  reference:
    expression: simulated/discovery.csv
"""

INDEPENDENCE = """\
name: doublet
method: combination-independence
intended_use: SIMULATED response to simulatin with mockimab, for demonstration only
components: [simulatin-gem, mockimab-gem]
cohorts:
  reference:
    expression: simulated/discovery.csv
"""

REGRESSION = """\
name: doublet-regression
method: combination-regression
intended_use: SIMULATED activity of simulatin with mockimab, for demonstration only
components: [simulatin-gem, mockimab-gem]
cohorts:
  training:
    expression: simulated/doublet.csv
    clinical: simulated/doublet-clinical.csv
    outcome: {activity: doublet, sensitive: high}
  reference:
    expression: simulated/discovery.csv
"""


def tell(stage: Stage) -> None:
    stage.heading("Model two drugs apart, and combine them as if they acted independently")
    for drug in ("simulatin", "mockimab"):
        stage.write(f"{drug}-gem.yaml", DRUG.format(drug=drug))
        stage.run(f"train {drug}-gem.yaml")
        stage.run(f"lock {drug}-gem:1 --reason 'frozen as a component'")
    stage.write("doublet.yaml", INDEPENDENCE)
    stage.run("train doublet.yaml")
    stage.run("lock doublet:1 --reason 'frozen before validation'")
    stage.run("score doublet simulated/validation.csv -o doublet-scores.csv")

    stage.heading("Or fit the combination to its activity, measured on further cell lines")
    lines = doublet_lines()
    lines.expression.T.to_csv("simulated/doublet.csv")
    lines.clinical.to_csv("simulated/doublet-clinical.csv")
    stage.write("doublet-regression.yaml", REGRESSION)
    stage.run("train doublet-regression.yaml")


def doublet_lines(count: int = 60) -> Simulated:
    """Cell lines that trained no component, with the two drugs' joint activity as `doublet`."""
    lines = cell_lines(count, seed=4)
    doublet = (lines.clinical["simulatin"] + 0.6 * lines.clinical["mockimab"]).round(3)
    tables = (lines.expression, doublet.to_frame("doublet"))
    return Simulated(*(table.rename(index=lambda line: f"PAIR-{line}") for table in tables))
