"""Tables and plots as plain data. A plugin describes them, and the host renders them.

A fit's diagnostics are copied to MLflow and into reports, so they name no sample.
"""

from __future__ import annotations

import math
from typing import Annotated, Literal, TypeAlias

import pandas as pd
from pydantic import Field

from concord_contracts.data import Data

Cell: TypeAlias = str | bool | int | float | None


class Table(Data):
    kind: Literal["table"] = "table"
    title: str
    note: str = ""
    columns: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, title: str, frame: pd.DataFrame, note: str = "") -> Table:
        """Take a frame's columns, without its index. Missing and infinite cells become None."""
        cells = frame.astype(object).mask(frame.isna(), None).to_dict("split")["data"]
        rows = [[None if isinstance(c, float) and math.isinf(c) else c for c in r] for r in cells]
        return cls(title=title, note=note, columns=[str(c) for c in frame.columns], rows=rows)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.columns)


class Series(Data):
    """One line or set of points, with an optional band. Series of one label share a colour."""

    label: str
    x: list[float]
    y: list[float]
    style: Literal["line", "points", "steps"] = "line"
    low: list[float] | None = None
    high: list[float] | None = None


class Curves(Data):
    kind: Literal["curves"] = "curves"
    title: str
    note: str = ""
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    x_marks: list[float] = Field(default=[], description="Vertical guide lines")
    y_marks: list[float] = Field(default=[], description="Horizontal guide lines")


class Box(Data):
    """The values of one box. Boxes of one group share a colour."""

    label: str
    values: list[float]
    group: str = ""


class Boxes(Data):
    kind: Literal["boxes"] = "boxes"
    title: str
    note: str = ""
    y_label: str
    boxes: list[Box]
    y_marks: list[float] = Field(default=[], description="Horizontal guide lines")


class Heatmap(Data):
    """A matrix drawn in the order given, on colours that diverge from zero to +/- `limit`."""

    kind: Literal["heatmap"] = "heatmap"
    title: str
    note: str = ""
    rows: list[str]
    columns: list[str]
    values: list[list[float]]
    value_label: str
    limit: float = 1.0


Diagnostic: TypeAlias = Annotated[Table | Curves | Boxes | Heatmap, Field(discriminator="kind")]
