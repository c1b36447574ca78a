"""Plots of how features differ between two versions."""

import pandas as pd

from concord_registry.reports import style
from concord_registry.reports.diagnostics import MOST_VECTOR_POINTS
from concord_registry.reports.report import Plot


def feature_plots(features: pd.DataFrame) -> list[Plot]:
    """Take `Comparison.features`."""
    weights = features[["old_weight", "new_weight"]].fillna(0)
    means = features[["old_mean", "new_mean"]].dropna()
    found = [
        ("Weights", weights, "A feature that a version lacks is drawn at zero."),
        ("Reference means", means, "Of the features that both versions read."),
    ]
    return [_against(*plot) for plot in found if (plot[1].iloc[:, 0] != plot[1].iloc[:, 1]).any()]


def _against(title: str, pairs: pd.DataFrame, note: str) -> Plot:
    figure, axes = style.canvas(style.HALF, 3.0)
    old, new = pairs.to_numpy().T
    axes.plot(old, new, "o", ms=3.5, mew=0, alpha=0.7, rasterized=len(old) > MOST_VECTOR_POINTS)
    limits = axes.get_xlim(), axes.get_ylim()
    axes.axline((0, 0), slope=1, color=style.MUTED, linewidth=0.9, linestyle="dashed")
    axes.set(xlim=limits[0], ylim=limits[1], xlabel="Old", ylabel="New")
    axes.locator_params(nbins=5)
    return Plot(title, figure, f"{note} On the dashed line nothing changed.")
