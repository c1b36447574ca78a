"""`concord dropout`: scores a cohort again with some of its genes or samples dropped at random.

As in the ENDORSE paper, each draw is standardised anew: the signature is bridged to what is left.
"""

from __future__ import annotations

from dataclasses import dataclass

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
# For each plot's title: the column that it shows, the label of its axis, and its guide lines.
PLOTS = {
    "Separation of the calls": ("evidence", "-log10 of the log-rank p", [-np.log10(0.05)]),
    "Concordance": ("c_index", "C-index", [0.5]),
    "Calls that change": ("calls_changed", "Share of patients", []),
}


@dataclass(frozen=True)
class _Evaluator:
    """Compares a reduced cohort's scores with the outcome, and its calls with the full `calls`.

    `sign` is 1 if a high score is favourable, and otherwise -1.
    """

    host: Host
    ref: str
    calls: pd.Series[str]
    sign: int

    def __call__(self, cohort: Cohort) -> dict[str, float]:
        """Return the draw's figures, or none if too little is left for a bridge."""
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
    """Drop 10% to 90% of the genes, and of the samples, `draws` times each.

    Returns:
        A table of median figures at each step, and a plot for each figure.

    Raises:
        InputError: The cohort has no events.
    """
    signature, cohort = host.signature(ref), _usable(cohort)
    calls = host.score(ref, cohort, bridged=True)["call"]
    evaluate = _Evaluator(host, ref, calls, 1 if signature.meaning.favourable == "high" else -1)
    rng, baseline = np.random.default_rng(seed), evaluate(cohort)
    rows = [{"dropping": kind, "dropped": 0.0} | baseline for kind in KINDS]
    for _ in track(range(draws), draws, "Dropping genes and samples"):
        for kind in KINDS:
            order = rng.permutation(len(cohort.features if kind == "genes" else cohort.samples))
            for tenth in TENTHS:
                lost = order[: len(order) * tenth // 10]
                reduced = (
                    cohort.select(cohort.features.delete(lost))
                    if kind == "genes"
                    else cohort.take(np.delete(np.arange(len(order)), lost))
                )
                rows.append({"dropping": kind, "dropped": tenth / 10} | evaluate(reduced))
    frame = pd.DataFrame(rows)
    note = (
        f"{signature.ref} on {len(cohort.samples):,} patients and {len(cohort.features):,} "
        f"features, without QC. Medians of {draws} draws, each bridged to what it keeps; `refused` "
        "draws kept too little for that. On a cohort that trained the signature, the p-values and "
        "C-indices are apparent."
    )
    return [_table(frame, note), *(_curves(frame, title) for title in PLOTS)]


def _usable(cohort: Cohort) -> Cohort:
    """Drop unmeasured features, and sort the samples so that the file's order does not matter."""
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
    figure, axis, marks = PLOTS[title]
    series = []
    for kind, rows in frame.dropna(subset=figure).groupby("dropping"):
        steps = rows.groupby("dropped")[figure]
        low, median, high = (steps.quantile(q).tolist() for q in (0.1, 0.5, 0.9))
        shares = steps.size().index.tolist()
        series.append(Series(label=str(kind), x=shares, y=median, low=low, high=high))
    note = "The median of the draws, in a band from their 10th to their 90th percentile."
    return Curves(
        title=title, note=note, x_label="Share dropped", y_label=axis, series=series, y_marks=marks
    )
