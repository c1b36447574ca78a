"""The values of the options of `concord doses`. `concord --help` imports this module."""

from typing import Literal, TypeAlias

Scale: TypeAlias = Literal[
    "inhibition", "viability", "change", "inhibition-fraction", "viability-fraction", "signal"
]
Model: TypeAlias = Literal["sigmoid", "two-parameter", "spline"]
Layout: TypeAlias = Literal["wide", "long", "log10_gi50", "area", "sensitive"]

SCALES = (
    "inhibition (0 is no effect, 100 no growth), viability (100, 0), change (0, -100), "
    "inhibition-fraction (0, 1), viability-fraction (1, 0), or signal (plate readings, with "
    "untreated controls at dose 0)"
)
