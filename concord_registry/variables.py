"""Clinical variables: how one is declared, and how its values become numbers.

A declaration is a list of levels, `[pre, post]`, or a range, `{min: 0, max: 200}`. A range gives
one column, named after the variable. Levels give a column of 0 or 1 each, named `NAME=LEVEL`.
Recorded inputs hold these columns, so their names and order are part of the signature format.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import Field, StringConstraints, model_serializer, model_validator

from concord_contracts.cohort import Floats
from concord_contracts.data import Data
from concord_contracts.errors import listed

# Among the ids that a signature reads, this tells a variable's column from a gene.
PREFIX = "clinical:"

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

Name: TypeAlias = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,63}$")]
Level: TypeAlias = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)
]


class Variable(Data):
    """The `levels` that a variable may have, or its range from `min` to `max`, both included."""

    levels: list[Level] = Field(default=[], max_length=100)
    min: float | None = None
    max: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, given: object) -> object:
        return {"levels": given} if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        ranged = self.min is not None and self.max is not None and self.min < self.max
        if (self.min, self.max) != (None, None) if self.levels else not ranged:
            raise ValueError("give a list of levels, or `min` and a greater `max`")
        if self.levels and len(set(map(_meaning, self.levels))) != max(len(self.levels), 2):
            raise ValueError("give two or more levels, which differ in more than case")
        return self

    @model_serializer
    def _as_declared(self) -> Any:
        return self.levels or {"min": self.min, "max": self.max}

    def __str__(self) -> str:
        if self.levels:
            return f"one of {listed(self.levels, 12)}"
        return f"from {self.min:g} to {self.max:g}"

    def read(self, cell: object) -> float | str | None:
        """Give the level or the number that a cell states, or None if it is not an allowed one."""
        return self.decode(self.encode([cell]))[0]

    def columns(self, name: str) -> list[str]:
        return [f"{name}={level}" for level in self.levels] or [name]

    def encode(self, cells: Iterable[object]) -> Floats:
        """Give each cell's columns. A blank is NaN, and a level that is not declared is all zeros.

        Levels match whatever their case, and `1` matches `1.0`. Text in place of a number is NaN.
        """
        meanings = [_meaning(cell) for cell in cells]
        if self.levels:
            levels = [_meaning(level) for level in self.levels]
            rows = [[np.nan if m is None else m == level for level in levels] for m in meanings]
        else:
            rows = [[m if isinstance(m, float) else np.nan] for m in meanings]
        return np.array(rows, dtype=np.float64).reshape(len(rows), len(self.levels) or 1)

    def decode(self, x: Floats) -> list[float | str | None]:
        """Give each row's level or number, or None if it is missing or outside the declaration."""
        if self.levels:
            return [self.levels[row.argmax()] if row.sum() == 1 else None for row in x]
        return [value if self.min <= value <= self.max else None for value in x[:, 0].tolist()]


def _meaning(cell: object) -> float | str | None:
    """Give a cell as a number or as text without case, or None for a blank."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    text = " ".join(str(cell).casefold().split())
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text or None


Declarations: TypeAlias = Annotated[dict[Name, Variable], Field(max_length=100)]


class Variables:
    """A signature's variables, and the columns that they make, in the order of their names."""

    def __init__(self, declared: Mapping[str, Variable]) -> None:
        self.declared = dict(sorted(declared.items()))
        self.columns: list[str] = []
        self._spans: dict[str, slice] = {}
        for name, variable in self.declared.items():
            start = len(self.columns)
            self.columns += variable.columns(name)
            self._spans[name] = slice(start, len(self.columns))
        self.reads = [PREFIX + column for column in self.columns]

    def __bool__(self) -> bool:
        return bool(self.declared)

    def encode(self, cells: Mapping[str, Iterable[object]]) -> Floats:
        """Turn each variable's cells, one for each sample, into the columns."""
        return np.hstack([variable.encode(cells[name]) for name, variable in self.declared.items()])

    def decode(self, x: Floats) -> dict[str, list[float | str | None]]:
        """Give each variable's values, which are None where they cannot be used."""
        return {name: self.declared[name].decode(x[:, span]) for name, span in self._spans.items()}

    def faults(self, x: Floats) -> dict[int, str]:
        """Say, by row, which variables cannot be used. The text never quotes a value."""
        found: dict[int, list[str]] = {}
        for name, values in self.decode(x).items():
            variable = self.declared[name]
            missing = "missing" if variable.levels else "missing or not a number"
            for row in (row for row, value in enumerate(values) if value is None):
                cause = missing if np.isnan(x[row, self._spans[name]]).any() else f"not {variable}"
                found.setdefault(row, []).append(f"the clinical variable {name} is {cause}")
        return {row: "; ".join(causes) for row, causes in found.items()}

    def examples(self, count: int) -> Floats:
        """Make valid rows for known answers, with numbers that are evenly spread."""
        blocks = [np.empty((count, 0))]
        for variable in self.declared.values():
            if variable.min is None or variable.max is None:
                blocks.append(variable.encode(np.resize(variable.levels, count)))
            else:
                blocks.append(np.linspace(variable.min, variable.max, count + 2)[1:-1, None])
        return np.hstack(blocks)
