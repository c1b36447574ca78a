"""A clinical table: which samples it selects, and their outcomes and covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Flags, Outcome
from concord_contracts.errors import InputError, some, suggest
from concord_contracts.schemas import check_outcome
from concord_registry.cohorts.description import OutcomeColumns
from concord_registry.cohorts.tables import Source, column, label, read_table

BINARY = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}


class Clinical:
    """Text cells by sample id, which the first column holds."""

    def __init__(self, source: Source) -> None:
        self.name = label(source)
        table = read_table(source)
        table = table[table.iloc[:, 0].notna()]
        self.table = table.set_axis(pd.Index(table.iloc[:, 0].to_numpy()), axis=0)
        if (repeats := self.samples[self.samples.duplicated()]).size:
            raise InputError(
                f"{self.name} repeats samples: {some(repeats.unique())}.", "Keep one row for each."
            )

    @property
    def samples(self) -> pd.Index[str]:
        return self.table.index

    def select(
        self, where: Mapping[str, Sequence[str]], exclude: Mapping[str, Sequence[str]]
    ) -> pd.Index[str]:
        """The samples that meet every `where` and no `exclude`."""
        keep = np.ones(len(self.table), dtype=bool)
        for name, values in where.items():
            keep &= self._matches(name, values)
        for name, values in exclude.items():
            keep &= ~self._matches(name, values)
        return self.samples[keep]

    def outcome(self, columns: OutcomeColumns, samples: pd.Index[str]) -> Outcome:
        """The samples' outcomes, NaN where missing."""
        named = columns.by_role
        frame = pd.DataFrame(
            {
                role: self._outcome_column(role, name, columns, samples)
                for role, name in named.items()
            }
        )
        check_outcome(columns.kind, frame, named)
        values = frame.iloc[:, 0].to_numpy()
        event = frame["event"].to_numpy() if "event" in frame else None
        title = named.get("event") or next(iter(named.values()))
        return Outcome(
            columns.kind, title, -values if columns.sensitive == "low" else values, event
        )

    def covariates(self, names: Sequence[str], samples: pd.Index[str]) -> pd.DataFrame:
        """Columns of numbers as floats, and any other as text."""
        columns = {}
        for name in names:
            text = self._column(name).reindex(samples)
            numbers = pd.to_numeric(text, errors="coerce").astype(float)
            columns[name] = numbers if numbers.count() == text.count() else text
        return pd.DataFrame(columns, index=samples)

    def _column(self, name: str) -> pd.Series[str]:
        return column(self.table, name, self.name)

    def _matches(self, name: str, values: Sequence[str]) -> Flags:
        text = self._column(name)
        folded, numbers = text.str.casefold(), pd.to_numeric(text, errors="coerce")
        found = np.zeros(len(text), dtype=bool)
        for value in values:
            same = (folded == value.strip().casefold()) | (
                numbers == pd.to_numeric(value, errors="coerce")
            )
            if not same.any():
                raise InputError(
                    f"No sample in {self.name} has {name} = '{value}'.",
                    suggest(value, text.dropna().unique()),
                )
            found |= same.to_numpy()
        return found

    def _outcome_column(
        self, role: str, name: str, columns: OutcomeColumns, samples: pd.Index[str]
    ) -> pd.Series[float]:
        text = self._column(name)
        if role in ("response", "event") and columns.positive:
            positive = pd.Series(self._matches(name, columns.positive), index=text.index)
            return positive.astype(float).where(text.notna()).reindex(samples)
        text = text.reindex(samples).astype(object)
        numbers = pd.to_numeric(text, errors="coerce").astype(float)
        remedy = "Give numbers, or leave the cells blank."
        if role in ("response", "event"):
            numbers = numbers.fillna(
                text.dropna().map(lambda cell: BINARY.get(cell.casefold(), np.nan))
            )
            remedy = "Use 0/1, yes/no or true/false, or say which value is `positive`."
        if (unknown := text[text.notna() & numbers.isna()]).size:
            raise InputError(
                f"The {role} column '{name}' of {self.name} holds {some(unknown.unique())} "
                f"(first at sample {unknown.index[0]}).",
                remedy,
            )
        return numbers
