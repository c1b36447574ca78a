"""The work of `concord transfer`, and its tables and plots."""

from collections.abc import Mapping
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from concord_contracts.cohort import Cohort, Flags, Floats
from concord_contracts.commands import Host
from concord_contracts.diagnostics import Box, Boxes, Diagnostic, Heatmap, Table
from concord_contracts.errors import InputError
from concord_coxen.markers import compare_pair
from concord_coxen.sources import PANEL, Sources, read_sources
from concord_coxen.suitability import ALPHA, Coefficients, judge
from concord_stats.coexpression import gene_correlations, profiles
from concord_stats.resampling import one_thread

MAPPED_MARKERS = 100


@one_thread()
def run(host: Host, markers: str, cohorts: Path, bootstraps: int, seed: int) -> list[Diagnostic]:
    if not 50 <= bootstraps <= 10_000:
        raise InputError(f"{bootstraps} bootstraps were asked for.", "Give 50 to 10,000.")
    if seed < 0:
        raise InputError("The seed is negative.", "Give 0 or more.")
    sources = read_sources(host, markers, cohorts)
    panel = {} if sources.panel is None else {PANEL: sources.panel}
    systems = panel | {sources.anchor: sources.original[sources.anchor]}
    every = systems | sources.patients
    rows = {name: profiles(cohort.x) for name, cohort in every.items()}
    found, table = Coefficients.of(sources, rows), judge(sources, rows, bootstraps, seed)
    passed = _concordant(sources, rows, list(systems), seed)
    table["concordant"] = [int(passed[name].sum()) for name in table["cohort"]]
    best, top = table["cohort"].iloc[0], sources.markers[:MAPPED_MARKERS]
    return [
        Table.of("Transfer", table, _note(sources, found)),
        _boxes(sources, found, table),
        _within(found),
        _markers(sources, found, passed),
        *_heatmaps("Top markers", every, top),
        *_heatmaps(
            "Concordant markers", systems | {best: every[best]}, top[passed[best][: len(top)]]
        ),
    ]


def _concordant(
    sources: Sources, rows: Mapping[str, Floats], systems: list[str], seed: int
) -> dict[str, Flags]:
    """Flag, for each other cohort, the markers that pass the filter among it and the `systems`."""
    rng = np.random.default_rng(seed)

    @cache
    def passes(a: str, b: str) -> Flags:
        return compare_pair(rows[a], rows[b], sources.params, rng)[1]

    return {
        name: np.logical_and.reduce([passes(*pair) for pair in combinations([*systems, name], 2)])
        for name in sources.others
    }


def _note(sources: Sources, found: Coefficients) -> str:
    return (
        f"Median COXEN coefficients of {len(sources.markers)} markers: bcoxen with "
        f"{sources.anchor}, and wcoxen of the least alike original pair, "
        f"{' and '.join(found.lowest)}. A cohort is suitable unless a one-sided Wilcoxon test "
        f"finds it lower (Bonferroni, {ALPHA}). Weak evidence passes that test too, so read the "
        "difference and its 95% bootstrap interval. Small cohorts have lower coefficients."
    )


def _boxes(sources: Sources, found: Coefficients, table: pd.DataFrame) -> Boxes:
    within = [
        Box(label=" / ".join(pair), values=values.tolist(), group="within the original cancer")
        for pair, values in found.within.items()
    ]
    between = [
        Box(
            label=f"{name}: {verdict}", values=found.between[name].tolist(), group="between cancers"
        )
        for name, verdict in zip(table["cohort"], table["verdict"], strict=True)
    ]
    return Boxes(
        title="Co-expression within and between cancers",
        note=f"Other cancers are compared with {sources.anchor}. The line is the lowest median "
        "within the original cancer.",
        y_label="COXEN coefficient",
        boxes=[*within, *between],
        y_marks=[float(np.median(found.within[found.lowest]))],
    )


def _within(found: Coefficients) -> Table:
    rows = [(*pair, np.median(values)) for pair, values in found.within.items()]
    frame = pd.DataFrame(rows, columns=["first", "second", "wcoxen"])
    return Table.of("Within the original cancer", frame)


def _markers(sources: Sources, found: Coefficients, passed: Mapping[str, Flags]) -> Table:
    table = pd.DataFrame({"feature": sources.markers, "wcoxen": found.within[found.lowest]})
    for name, values in found.between.items():
        table[f"bcoxen {name}"], table[f"concordant {name}"] = values, passed[name]
    return Table.of("Markers", table)


def _heatmaps(title: str, cohorts: Mapping[str, Cohort], markers: "pd.Index[str]") -> list[Heatmap]:
    """Draw every cohort in the order of the first one's clusters, so that they can be compared."""
    if len(markers) < 2:
        return []
    first = next(iter(cohorts))
    distances = squareform(1 - gene_correlations(cohorts[first].select(markers).x), checks=False)
    ordered = list(markers[leaves_list(linkage(distances.clip(0), "average"))])
    return [
        Heatmap(
            title=f"{title}: {name}",
            note=f"{len(ordered)} markers, ordered by their clusters in {first}.",
            rows=ordered,
            columns=ordered,
            values=gene_correlations(cohort.select(ordered).x).round(3).tolist(),
            value_label="Gene-gene correlation",
        )
        for name, cohort in cohorts.items()
    ]
