"""Reads samples' clinical variables, from a table or from records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.errors import InputError, some
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.description import CohortDescription
from concord_registry.identity import folded
from concord_registry.readers import Readers
from concord_registry.readers.sources import Source, label
from concord_registry.readers.tables import column, read_table
from concord_registry.variables import Variables

ClinicalRecords: TypeAlias = Mapping[str, Mapping[str, float | str | None]]
"""By sample, each clinical variable's value. None is a blank."""
ClinicalSource: TypeAlias = Source | ClinicalRecords


def read_variables(
    source: ClinicalSource | None, samples: pd.Index[str], variables: Variables, readers: Readers
) -> Floats:
    """Give the variables' columns for these samples, NaN where a sample lacks a value.

    A table's ids are in its column `sample`. That is never guessed, as the guess could depend on
    the other samples.

    Raises:
        InputError: A table lacks a column, or a sample is given twice.
    """
    if source is None:
        return np.full((len(samples), len(variables.columns)), np.nan)
    cells: dict[str, list[Any]]
    if isinstance(source, Mapping):
        name, ids = "The clinical values", list(source)
        cells = {key: [record.get(key) for record in source.values()] for key in variables.declared}
    else:
        name, table = label(source), read_table(source, readers=readers)
        ids = column(table, "sample", name).fillna("").tolist()
        cells = {key: column(table, key, name).tolist() for key in variables.declared}
    wanted = [folded(sample) for sample in samples]
    given = pd.DataFrame(cells, [folded(str(sample)) for sample in ids], dtype=object)
    given = given[given.index.isin(wanted)]
    repeated = samples[pd.Index(wanted).isin(given.index[given.index.duplicated()])]
    if len(repeated):
        raise InputError(f"{name} repeats samples: {some(repeated)}.", "Keep one row for each.")
    given = given.reindex(wanted)
    return variables.encode({key: given[key] for key in variables.declared})


def described_variables(
    description: CohortDescription, samples: pd.Index[str], variables: Variables, readers: Readers
) -> Floats:
    """Give the variables' columns for a cohort's samples, joined as its outcomes are."""
    if description.clinical is None:
        raise InputError(
            f"{label(description.expression)} has no clinical table, and the signature needs "
            f"{some(variables.declared)}.",
            "Give one as `clinical`, with a column for each variable.",
        )
    clinical = Clinical(description.clinical, readers)
    clinical.key_to(samples)
    clinical.select(description.where, description.exclude)
    return variables.encode({name: clinical.cells(name, samples) for name in variables.declared})


def with_described_variables(
    cohort: Cohort, description: CohortDescription, variables: Variables, readers: Readers
) -> Cohort:
    """Do as `with_variables` does, with the values in the cohort's clinical table."""
    if not variables:
        return cohort
    values = described_variables(description, cohort.samples, variables, readers)
    return with_variables(cohort, variables, values)


def with_variables(cohort: Cohort, variables: Variables, values: Floats) -> Cohort:
    """Put the variables' `values` among those of a cohort that was read for a signature."""
    x = cohort.x.copy()
    x[:, cohort.features.get_indexer(pd.Index(variables.reads))] = values
    return replace(cohort, x=x)
