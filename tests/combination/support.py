from concord_contracts.simulation import patients
from concord_registry.demo.steps import doublet_lines
from tests.support import cohort

DRUGS = ["simulatin", "mockimab", "fictinib"]
DOUBLET = {"activity": "doublet", "sensitive": "high"}


def independence(**changes):
    return {
        "name": "pair",
        "method": "combination-independence",
        "intended_use": "Simulated, for tests",
        "components": DRUGS[:2],
        "cohorts": {"reference": {"expression": patients().expression}},
    } | changes


def regression(training=None, **changes):
    study = independence(name="fitted", method="combination-regression")
    study["cohorts"]["training"] = training or cohort(doublet_lines(), outcome=DOUBLET)
    return study | changes


def tuned(treated=None):
    return {"tuning": cohort(treated or patients(), outcome={"response": "response"})}


def locked(registry, study):
    return registry.lock(registry.train(study).ref, "for the tests")
