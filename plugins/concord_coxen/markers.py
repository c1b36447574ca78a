"""Steps 1 and 2: find a drug's markers, then keep those whose co-expression carries over."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Cohorts, Flags, Floats
from concord_contracts.diagnostics import Table
from concord_contracts.errors import FitError
from concord_coxen.params import MarkerParams
from concord_stats import coexpression, markers
from concord_stats.fdr import fdr

SIGNIFICANT = 0.05
MOST_MARKERS = 5000
UNCHECKED = "No second cohort was given, so co-expression was not checked."


def rank_features(panel: Cohort, params: MarkerParams) -> pd.DataFrame:
    """Give every feature's `t`, `p` and `fdr`, the strongest association first."""
    if params.test == "t":
        sensitive, resistant = markers.classes(panel.y, params.extremes)
        t, p = markers.welch(panel.x[sensitive], panel.x[resistant])
    else:
        test = markers.pearson if params.test == "pearson" else markers.spearman
        t, p = test(panel.x, panel.y.values)
    table = pd.DataFrame({"t": t, "p": p, "fdr": fdr(p)}, index=panel.features)
    return table.iloc[np.argsort(-np.abs(t), kind="stable")]


def choose_panel(cohorts: Cohorts, params: MarkerParams) -> tuple[int, pd.DataFrame]:
    """Take the panel with the most significant markers, or among equals the strongest one."""
    if len(cohorts.training) == 1:
        return 0, pd.DataFrame()
    rows = []
    for number, panel in enumerate(cohorts.training):
        ranked = rank_features(panel.select(cohorts.shared(number)), params)
        significant = int((ranked["fdr"] < (params.fdr or SIGNIFICANT)).sum())
        rows.append((number + 1, len(panel.samples), len(ranked), significant, ranked["p"].min()))
    table = pd.DataFrame(rows, columns=["panel", "samples", "features", "significant", "best_p"])
    best = int(np.lexsort((table["best_p"], -table["significant"]))[0])
    return best, table.assign(chosen=table.index == best)


def partners(cohorts: Cohorts) -> list[Cohort]:
    """The cohorts, besides the training panel, in which co-expression must hold."""
    reference = [] if cohorts.reference_role == "training" else [cohorts.reference]
    return [*reference, *cohorts.concordance]


def select_markers(
    panel: Cohort, others: Sequence[Cohort], params: MarkerParams, rng: np.random.Generator
) -> pd.DataFrame:
    """Give the panel's markers, strongest first, and which are `concordant` with the others."""
    return filter_markers(find_markers(panel, params), [panel, *others], params, rng)


def survivors(markers: pd.DataFrame) -> "pd.Index[str]":
    return markers.index[markers["concordant"]]


def marker_tables(markers: pd.DataFrame, panels: pd.DataFrame) -> list[Table]:
    table = Table.of(
        "Markers",
        markers.rename_axis("feature").reset_index(),
        f"{len(survivors(markers))} of {len(markers)} markers are concordant.",
    )
    return [table, Table.of("Panels", panels)] if len(panels) else [table]


def find_markers(panel: Cohort, params: MarkerParams) -> pd.DataFrame:
    """Keep the head of `rank_features`."""
    ranked = rank_features(panel, params)
    if params.fdr is None:
        return ranked.head(params.top)
    found = ranked[ranked["fdr"] < params.fdr]
    if found.empty:
        raise FitError(
            f"No feature is associated with '{panel.y.label}' at FDR {params.fdr:g}; the best "
            f"has {ranked['fdr'].min():.2g}.",
            "Raise `fdr`, or remove it to keep the `top` markers.",
        )
    if len(found) > MOST_MARKERS:
        raise FitError(
            f"{len(found):,} features pass FDR {params.fdr:g}; the limit is {MOST_MARKERS:,}.",
            "Lower `fdr`, or remove it to keep the `top` markers.",
        )
    return found


def filter_markers(
    found: pd.DataFrame, cohorts: Sequence[Cohort], params: MarkerParams, rng: np.random.Generator
) -> pd.DataFrame:
    """Add each marker's lowest `coxen` coefficient, and if it is `concordant` in every pair."""
    if len(cohorts) < 2:
        return found.assign(coxen=np.nan, concordant=True)
    if len(found) < coexpression.FEWEST_GENES:
        raise FitError(
            f"Only {len(found)} marker(s) were found, and comparing co-expression needs "
            f"{coexpression.FEWEST_GENES}.",
            "Raise `fdr`, or use cohorts that share more features.",
        )
    profiles = [coexpression.profiles(cohort.select(found.index).x) for cohort in cohorts]
    pairs = [compare_pair(a, b, params, rng) for a, b in combinations(profiles, 2)]
    concordant = np.all([passed for _, passed in pairs], axis=0)
    if not concordant.any():
        raise FitError(
            f"None of the {len(found)} markers keeps its co-expression across the cohorts.",
            "Check that the cohorts' feature ids mean the same, or loosen `coxen_fdr` or "
            "`coxen_percentile`.",
        )
    return found.assign(coxen=np.min([rc for rc, _ in pairs], axis=0), concordant=concordant)


def compare_pair(
    first: Floats, second: Floats, params: MarkerParams, rng: np.random.Generator
) -> tuple[Floats, Flags]:
    """Give each marker's coefficient between two cohorts' profiles, and whether it passes."""
    observed = coexpression.coefficients(first, second)
    relabellings = (rng.permutation(len(first)) for _ in range(params.relabellings))
    null = np.sort(coexpression.null_coefficients(first, second, relabellings), axis=None)
    if params.coxen_percentile is not None:
        return observed, observed > np.quantile(null, params.coxen_percentile)
    p = (1 + len(null) - np.searchsorted(null, observed)) / (1 + len(null))
    return observed, fdr(p) < params.coxen_fdr
