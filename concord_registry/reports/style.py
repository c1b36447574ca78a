"""The one plot style. It is set on each figure, so threads share neither pyplot nor rcParams."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogFormatter, NullFormatter

# Okabe and Ito's palette without its yellow, which is faint on paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("solid", "dashed", "dashdot", "dotted")
MARKERS = ("o", "s", "^", "D", "v")
DIVERGING = "RdBu_r"
INK, MUTED, FAINT = "#1f2933", "#52606d", "#e1e6eb"
SIZE = 9
"""The size of text, in points."""
WIDTH = 7.0
"""The width of a printed page's text, in inches. Two figures of `HALF` sit side by side."""
HALF = 3.4


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def blank(width: float = WIDTH, height: float = 3.0) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def canvas(width: float = WIDTH, height: float = 3.0) -> tuple[Figure, Axes]:
    """Give a figure with one styled pair of axes."""
    figure = blank(width, height)
    return figure, styled(figure.add_subplot())


def styled(axes: Axes) -> Axes:
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(MUTED)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=SIZE - 1, length=3)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, fontsize=SIZE)
    return axes


def guides(axes: Axes, x: Sequence[float] = (), y: Sequence[float] = ()) -> None:
    """Draw dashed lines, as for thresholds."""
    look: dict[str, Any] = {"color": MUTED, "linewidth": 0.9, "linestyle": (0, (4, 3))}
    for value in x:
        axes.axvline(value, **look)
    for value in y:
        axes.axhline(value, **look)


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Put a legend above the axes, where it covers no data, and make the figure taller for it."""
    labels = [shorten(label, int(figure.get_figwidth() * 12)) for _, label in entries]
    widest = 0.55 + 0.07 * max(map(len, labels))
    columns = max(1, min(len(labels), int(figure.get_figwidth() / widest)))
    figure.set_figheight(figure.get_figheight() + 0.18 * math.ceil(len(labels) / columns))
    figure.legend(
        [handle for handle, _ in entries],
        labels,
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize=SIZE - 1,
        labelcolor=INK,
    )


def shorten(label: str, limit: int = 32) -> str:
    """Keep both ends of a long label, since labels often differ only at the end."""
    label, half = " ".join(label.split()), limit // 2
    return label if len(label) <= limit else f"{label[:half]}…{label[half + 1 - limit :]}"


def literal(figure: Figure) -> Figure:
    """Draw all text as written: matplotlib would read `$...$` as mathematics."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(NullFormatter())
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure
