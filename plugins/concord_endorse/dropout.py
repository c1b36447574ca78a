"""The paper's dropout curves: score a cohort again with fewer genes, or with fewer samples.

Each draw is bridged to what is left of the cohort, as the paper rescales and rescores it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort
from concord_contracts.commands import Host
from concord_contracts.diagnostics import Curves, Diagnostic, Series, Table
from concord_contracts.errors import FitError, InputError
from concord_contracts.progress import log, track
from concord_stats.performance import follow_up, performance
from concord_stats.survival import log_rank

TENTHS = range(1, 10)
KINDS = ("genes", "samples")
# The figure, its axis and its guide lines.
PLOTS = {
    "Separation of the calls": ("evidence", "-log10 of the log-rank p", [-np.log10(0.05)]),
    "Concordance": ("c_index", "C-index", [0.5]),
    "Calls that change": ("calls_changed", "Share of patients", []),
}


@dataclass(frozen=True)
class _Judge:
    host: Host
    ref: str
    calls: pd.Series[str]
    sign: int

    def __call__(self, cohort: Cohort) -> dict[str, float]:
        """Give no figures for a draw that the signature cannot be bridged to."""
        try:
            scored = self.host.score(self.ref, cohort, bridged=True)
        except FitError:
            return {}
        calls, known = scored["call"].to_numpy(), cohort.y.known
        outcome, scores = cohort.y.take(known), scored["score"].to_numpy()[known]
        *_, p = log_rank(*follow_up(outcome), calls[known])
        return {
            "logrank_p": p,
            "evidence": -np.log10(max(p, 1e-300)),
            "c_index": float(performance(self.sign * scores, outcome)),
            "calls_changed": float(np.mean(calls != self.calls[cohort.samples].to_numpy())),
        }


def dropout_curves(host: Host, ref: str, cohort: Cohort, draws: int, seed: int) -> list[Diagnostic]:
    signature, cohort = host.signature(ref), _usable(cohort)
    calls = host.score(ref, cohort, bridged=True)["call"]
    judge = _Judge(host, ref, calls, 1 if signature.meaning.favourable == "high" else -1)
    rng, whole = np.random.default_rng(seed), judge(cohort)
    rows = [{"dropping": kind, "dropped": 0.0} | whole for kind in KINDS]
    for _ in track(range(draws), draws, "Dropping genes and samples"):
        for kind in KINDS:
            order = rng.permutation(len(cohort.features if kind == "genes" else cohort.samples))
            for tenth in TENTHS:
                kept = np.sort(order[len(order) * tenth // 10 :])
                left = (
                    replace(cohort, features=cohort.features[kept], x=cohort.x.take(kept, axis=1))
                    if kind == "genes"
                    else cohort.take(kept)
                )
                rows.append({"dropping": kind, "dropped": tenth / 10} | judge(left))
    frame = pd.DataFrame(rows)
    note = (
        f"{signature.ref} on {len(cohort.samples):,} patients and {len(cohort.features):,} "
        f"features, without QC. Medians of {draws} draws, each bridged to what it keeps; `refused` "
        "draws kept too little for that. On a cohort that trained the signature, the p-values and "
        "C-indices are apparent."
    )
    return [_table(frame, note), *(_curves(frame, title) for title in PLOTS)]


def _usable(cohort: Cohort) -> Cohort:
    """Keep the features that the file has, and sort the samples so that its order has no say."""
    known = cohort.y.known
    if not np.any(cohort.y.take(known).event):
        raise InputError(
            f"The cohort has no events in '{cohort.y.label}'.", "Check that 1 marks an event."
        )
    if not known.all():
        log.warning(
            f"Left {(~known).sum()} of {len(known)} samples out of the survival figures, as their "
            "outcome is missing."
        )
    cohort = cohort.select(cohort.features[np.flatnonzero(~np.isnan(cohort.x).all(axis=0))])
    return cohort.take(cohort.samples.argsort())


def _table(frame: pd.DataFrame, note: str) -> Table:
    steps = frame.groupby(["dropping", "dropped"])
    table = steps[["logrank_p", "c_index", "calls_changed"]].median()
    table["refused"] = steps.size() - steps["calls_changed"].count()
    return Table.of("Dropout", table.reset_index(), note)


def _curves(frame: pd.DataFrame, title: str) -> Curves:
    (figure, axis, marks), series = PLOTS[title], []
    for kind, rows in frame.dropna(subset=figure).groupby("dropping"):
        steps = rows.groupby("dropped")[figure]
        low, median, high = (steps.quantile(q).tolist() for q in (0.1, 0.5, 0.9))
        shares = steps.size().index.tolist()
        series.append(Series(label=str(kind), x=shares, y=median, low=low, high=high))
    note = "The median of the draws, in a band from their 10th to their 90th percentile."
    return Curves(
        title=title, note=note, x_label="Share dropped", y_label=axis, series=series, y_marks=marks
    )
