"""The plots that every validation has: patient flow, forest plot and clustered heat map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import rankdata

from concord_contracts.cohort import Floats
from concord_registry.reports import Plot, style
from concord_registry.reports.style import FAINT, INK, MUTED, SIZE
from concord_registry.validation.models import EFFECTS, SCORE
from concord_registry.validation.plots import call_colours
from concord_registry.validation.result import Validation
from concord_registry.validation.statistic import Statistic

MOST_PATIENTS = 1000
Z_LIMIT = 3


def patient_flow(result: Validation) -> Plot:
    flow, groups = result.flow, result.patients.groups
    lost = {
        "not selected": flow.excluded,
        "without an outcome": flow.no_outcome,
        "leaked or repeated": flow.leaked,
        "no-call": flow.no_call,
    }
    figure, axes = style.canvas(height=max(1.7, 0.45 * len(groups)))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()

    def box(text: str, place: tuple[float, float], colour: str, **more: Any) -> None:
        frame = {"boxstyle": "round,pad=0.55", "facecolor": "white", "edgecolor": colour}
        axes.text(*place, text, va="center", fontsize=SIZE, color=INK, bbox=frame, **more)

    def link(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": MUTED}, zorder=1)

    link((0.05, 0.8), (0.45, 0.8))
    link((0.3, 0.81), (0.3, 0.53))
    box(f"{flow.received:,}\nreceived", (0.07, 0.8), MUTED, ha="center")
    box(f"{flow.analysed:,}\nanalysed", (0.51, 0.8), INK, ha="center")
    box("\n".join(f"{n:,} {why}" for why, n in lost.items()), (0.19, 0.27), MUTED)
    for row, (call, members) in enumerate(groups.items()):
        y = 0.8 - row * min(0.3, 0.7 / (len(groups) - 1))
        link((0.55, 0.8), (0.69, y))
        text = f"{members.sum():,} {style.shorten(call, 20)}"
        box(text, (0.7, y), call_colours(result.patients)[call])
    return Plot("Patient flow", figure)


def forest(result: Validation) -> Plot | None:
    name, label = EFFECTS[result.patients.outcome.kind]
    headings = {name: "Alone", f"adjusted_{name}": "Adjusted", f"treatment_{name}": "Treatment"}
    rows: list[str | Statistic] = []
    for key, heading in headings.items():
        if found := [s for s in result.statistics if s.name == key and s.computed]:
            rows += [heading, *found]
    if not rows:
        return None
    figure, axes = style.canvas(height=0.21 * len(rows) + 0.6)
    own = (SCORE, *(f"{call} vs " for call in result.patients.groups))
    for y, row in enumerate(rows):
        if isinstance(row, Statistic):
            colour = style.colour(0) if row.of.startswith(own) else MUTED
            axes.plot([row.low or 0, row.high or 0], [y, y], color=colour, linewidth=1.3)
            axes.plot(row.estimate or 0, y, "s", color=colour, markersize=5)
    if ratio := name.endswith("ratio"):
        axes.set_xscale("log")
    style.guides(axes, x=[float(ratio)])
    if ratio:
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
        axes.set_xlim(min(low, 0.45), max(high, 2.2))
    axes.set(xlabel=f"{label} with 95% limits", ylim=(len(rows) - 0.5, -0.5))
    _forest_labels(axes, rows)
    note = "The score's SD is the reference's. The score and the call are in separate models."
    return Plot("Forest plot", figure, note)


def _forest_labels(axes: Axes, rows: Sequence[str | Statistic]) -> None:
    left = [row if isinstance(row, str) else style.shorten(row.of, 38) for row in rows]
    right = ["" if isinstance(row, str) else row.figure for row in rows]
    axes.set_yticks(range(len(rows)), left)
    for row, text in zip(rows, axes.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if isinstance(row, str) else "normal")
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(range(len(rows)), right)
    figures.tick_params(length=0, labelsize=SIZE - 1, labelcolor=INK)
    figures.spines["right"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def heat_map(result: Validation) -> Plot | None:
    """Patients are not named, and beyond MOST_PATIENTS an even spread of them is shown."""
    if min(result.expression.shape) < 2:
        return None
    shown = np.linspace(0, result.n - 1, min(result.n, MOST_PATIENTS)).astype(int)
    z = result.expression.to_numpy()[shown].clip(-Z_LIMIT, Z_LIMIT)
    patient_tree, gene_tree = linkage(z, "ward"), linkage(z.T, "ward")
    columns, rows = leaves_list(patient_tree), leaves_list(gene_tree)
    height = max(0.13 * len(rows), 1.2)
    figure = style.blank(style.WIDTH, height + 1.3)
    panes = figure.subplot_mosaic(
        ".t;.b;gh", width_ratios=[0.5, 6], height_ratios=[0.45, 0.3, height]
    )
    _tree(panes["t"], patient_tree, upright=True)
    _tree(panes["g"], gene_tree, upright=False)
    look: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    image = panes["h"].imshow(z[columns][:, rows].T, style.DIVERGING, **look)
    image.set_clim(-Z_LIMIT, Z_LIMIT)
    strips, keys = _strips(result)
    panes["b"].imshow(strips[:, shown[columns]], **look)
    genes = [style.shorten(gene, 18) for gene in result.expression.columns[rows]]
    for pane, names in ((panes["h"], genes), (panes["b"], ["call", "outcome"])):
        pane.set_yticks(range(len(names)), names)
        pane.yaxis.tick_right()
        pane.tick_params(length=0, labelsize=SIZE - 2, labelcolor=INK, labelbottom=False)
        pane.spines[:].set_visible(False)
    bar = figure.colorbar(image, ax=panes["h"], location="bottom", shrink=0.35, aspect=25, pad=0.01)
    bar.set_label("SDs from the reference mean", fontsize=SIZE - 1, color=INK)
    bar.ax.tick_params(labelsize=SIZE - 2, color=MUTED, labelcolor=INK)
    style.legend(figure, keys)
    note = f"The {len(rows)} genes with most weight in {len(shown):,} patients, by Ward's method."
    return Plot("Clustered heat map", figure, note)


def _strips(result: Validation) -> tuple[Floats, list[tuple[Patch, str]]]:
    patients, colours = result.patients, call_colours(result.patients)
    outcome = patients.outcome
    if outcome.event is not None:
        dark, names = outcome.event, ("censored", "event")
    elif outcome.kind == "response":
        dark, names = outcome.values, ("no response", "response")
    else:
        dark, names = rankdata(outcome.values) / patients.n, ("least sensitive", "most sensitive")
    greys = np.outer(1 - dark, to_rgb(FAINT)) + np.outer(dark, to_rgb(INK))
    strips = np.stack([np.array([to_rgb(colours[call]) for call in patients.call]), greys])
    keys = [*colours.items(), *zip(names, (FAINT, INK), strict=True)]
    return strips, [(Patch(color=colour), name) for name, colour in keys]


def _tree(axes: Axes, tree: Floats, upright: bool) -> None:
    count = len(tree) + 1
    place = np.argsort(leaves_list(tree)).astype(float).tolist()
    depth, links = [0.0] * count, []
    for first, second, height, _ in tree:
        a, b = int(first), int(second)
        link = [(place[a], depth[a]), (place[a], height), (place[b], height), (place[b], depth[b])]
        links.append(link if upright else [(y, x) for x, y in link])
        place.append((place[a] + place[b]) / 2)
        depth.append(height)
    axes.add_collection(LineCollection(links, colors=MUTED, linewidths=0.5))
    along, up = (-0.5, count - 0.5), (0, 1.02 * max(depth) or 1)
    axes.set(xlim=along if upright else up[::-1], ylim=up if upright else along[::-1])
    axes.set_axis_off()
