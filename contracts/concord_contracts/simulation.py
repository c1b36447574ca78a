"""Simulated cell lines and patients, in which a few co-expressed modules drive drug response."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.cohort import Floats

GENES, MODULES, MODULE_SIZE = 800, 12, 40
DRUGS = {"simulatin": {0: 1.0, 1: -0.5}, "mockimab": {2: 1.0, 0: 0.4}, "fictinib": {3: 1.0}}
RISK_MODULE = 4


@dataclass(frozen=True)
class Simulated:
    """Log2 `expression`, samples x genes, and a `clinical` table by sample."""

    expression: pd.DataFrame
    clinical: pd.DataFrame


def cell_lines(count: int = 60, seed: int = 1) -> Simulated:
    """Each drug's column is an activity in which high is sensitive."""
    rng = np.random.default_rng(seed)
    expression, modules = _expression("LINE", count, rng)
    activity = {drug: _effect(modules, drug) + rng.normal(0, 0.45, count) for drug in DRUGS}
    return Simulated(expression, pd.DataFrame(activity, expression.index).round(3))


def patients(count: int = 200, seed: int = 2, prefix: str = "SIM") -> Simulated:
    """Patients given the first two drugs, with `response`, `months`, `died`, `age` and `grade`."""
    rng = np.random.default_rng(seed)
    expression, modules = _expression(prefix, count, rng)
    benefit = 1.2 * _effect(modules, "simulatin") + 0.5 * _effect(modules, "mockimab")
    age = rng.normal(58, 10, count).round()
    death = rng.exponential(90 / np.exp(0.9 * modules[:, RISK_MODULE] + 0.02 * (age - 58)))
    follow_up = rng.uniform(30, 150, count)
    clinical = {
        "response": (benefit + rng.logistic(-0.8, 1, count) > 0).astype(int),
        "months": np.minimum(death, follow_up).round(1) + 0.1,
        "died": (death <= follow_up).astype(int),
        "age": age,
        "grade": rng.choice(["low", "high"], count),
    }
    return Simulated(expression, pd.DataFrame(clinical, expression.index).round(1))


def write_cohorts(folder: Path) -> None:
    """Write `lines`, `discovery` and `validation`, genes as rows, and their clinical tables."""
    folder.mkdir(parents=True, exist_ok=True)
    cohorts = {
        "lines": cell_lines(),
        "discovery": patients(),
        "validation": patients(120, seed=3, prefix="NEW"),
    }
    for name, cohort in cohorts.items():
        cohort.expression.T.to_csv(folder / f"{name}.csv")
        cohort.clinical.to_csv(folder / f"{name}-clinical.csv")


def _expression(prefix: str, count: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    # Every cohort shares one biology.
    genome = np.random.default_rng(0)
    level, spread = genome.uniform(5, 12, GENES), genome.uniform(0.4, 0.9, GENES)
    loadings = np.zeros((MODULES, GENES))
    members = genome.permutation(GENES)[: MODULES * MODULE_SIZE].reshape(MODULES, MODULE_SIZE)
    for module, genes in enumerate(members):
        signs = genome.choice([-1, 1], MODULE_SIZE, p=[0.3, 0.7])
        loadings[module, genes] = signs * genome.uniform(0.7, 1.4, MODULE_SIZE)
    modules = rng.normal(size=(count, MODULES))
    values = level + spread * (modules @ loadings + rng.normal(size=(count, GENES)))
    samples = pd.Index([f"{prefix}-{i:03d}" for i in range(1, count + 1)], name="sample")
    genes_index = pd.Index([f"GENE{i:03d}" for i in range(1, GENES + 1)], name="feature")
    return pd.DataFrame(values.round(3), samples, genes_index), modules


def _effect(modules: Floats, drug: str) -> Floats:
    effect: Floats = modules[:, list(DRUGS[drug])] @ np.array(list(DRUGS[drug].values()))
    return effect
