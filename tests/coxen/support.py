"""Fits and scores without a store."""

from functools import cache

import numpy as np

from concord_contracts.simulation import cell_lines, patients
from concord_registry.cohorts.description import CohortDescription
from concord_registry.documents import parse
from concord_registry.plugins import Plugins
from concord_registry.training.fit import fit_signature
from concord_registry.training.preprocess import read_measured
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import read_study
from tests.support import cohort

plugins = cache(Plugins)


def gem(drug, **changes):
    return {
        "name": drug,
        "method": "coxen-lda",
        "intended_use": "Simulated, for tests",
        "cohorts": {
            "training": cohort(cell_lines(), outcome={"activity": drug, "sensitive": "high"}),
            "reference": {"expression": patients().expression},
        },
    } | changes


def draft_of(document):
    study = read_study(document, plugins())
    return fit_signature(study, read_cohorts(study.file.cohorts), plugins())


def measured(expression):
    return read_measured(parse(CohortDescription, {"expression": expression}, "the cohort"))


def scores(scorer, expression):
    return scorer.model.score(scorer.measure(expression[scorer.reads].to_numpy()))


def scrambled(expression, genes=None, seed=0):
    """Shuffle each of the genes over the samples, which ends its co-expression."""
    genes = list(expression.columns if genes is None else genes)
    changed = expression.copy()
    changed[genes] = np.random.default_rng(seed).permuted(expression[genes].to_numpy(), axis=0)
    return changed


def table(diagnostics, title):
    return next(found for found in diagnostics if found.title == title).frame()
