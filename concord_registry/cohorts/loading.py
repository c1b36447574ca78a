"""Turns a cohort's description into a Cohort, still in the file's own ids and scale."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, some
from concord_contracts.progress import log
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.description import CohortDescription, MapColumns
from concord_registry.cohorts.expression import read_expression, read_values
from concord_registry.cohorts.tables import column, label, read_table


def read_map(columns: MapColumns) -> dict[str, list[str]]:
    """Give each feature's source ids, sorted."""
    table, name = read_table(columns.file), label(columns.file)
    pairs = zip(
        column(table, columns.source, name), column(table, columns.target, name), strict=True
    )
    sources: dict[str, list[str]] = {}
    for source, target in sorted({pair for pair in pairs if None not in pair}):
        sources.setdefault(target, []).append(source)
    return sources


def load_cohort(description: CohortDescription, features: Collection[str] = ()) -> Cohort:
    """Read the whole cohort. Some expected `features` help to orient the file.

    Samples and features are sorted, so that nothing learned from it depends on the file's order.
    """
    clinical = None if description.clinical is None else Clinical(description.clinical)
    samples = () if clinical is None else clinical.samples
    cohort = read_expression(description.expression, features, samples)
    cohort = cohort.take(cohort.samples.argsort()).select(cohort.features.sort_values())
    return cohort if clinical is None else join_clinical(cohort, clinical, description)


def read_for(description: CohortDescription, reads: pd.Index[str], needed: pd.Index[str]) -> Cohort:
    """Read the cohort's values of the ids that a signature `reads`, in the file's sample order."""
    if description.map or description.transform:
        raise InputError(
            "A version applies the map and transform that were frozen with it.",
            "To use others, make a version for this source with `concord bridge`.",
        )
    cohort = read_values([description.expression], reads, needed)
    if description.clinical is None:
        return cohort
    return join_clinical(cohort, Clinical(description.clinical), description)


def join_clinical(cohort: Cohort, clinical: Clinical, description: CohortDescription) -> Cohort:
    """Apply `where` and `exclude`, and attach outcomes and covariates, always by sample id."""
    name, listed = label(description.expression), cohort.samples.isin(clinical.samples)
    if not listed.any():
        raise InputError(
            f"No sample of {name} ({some(cohort.samples, 3)}) is in the first column of "
            f"{clinical.name} ({some(clinical.samples, 3)}).",
            "Use the same sample ids in both.",
        )
    if not listed.all():
        unlisted = cohort.samples[~listed]
        log.warning(
            f"{len(unlisted)} sample(s) of {name} are not in {clinical.name}: {some(unlisted)}."
        )
    if description.where or description.exclude:
        chosen = cohort.samples.isin(clinical.select(description.where, description.exclude))
        if not chosen.any():
            raise InputError(
                f"No sample of {name} is left by `where` and `exclude`.", "Loosen the conditions."
            )
        log.info(f"{name}: `where` and `exclude` keep {chosen.sum()} of {len(chosen)} samples.")
        cohort = cohort.take(np.flatnonzero(chosen))
    outcome, covariates = description.outcome, description.covariates
    return replace(
        cohort,
        outcome=None if outcome is None else clinical.outcome(outcome, cohort.samples),
        covariates=clinical.covariates(covariates, cohort.samples) if covariates else None,
    )


def aligned(cohort: Cohort, reads: pd.Index[str]) -> Cohort:
    """Give the cohort exactly the columns in `reads`, blank where it lacks one."""
    columns = cohort.features.get_indexer(reads)
    return replace(
        cohort, features=reads, x=np.where(columns < 0, np.nan, cohort.x.take(columns, axis=1))
    )
