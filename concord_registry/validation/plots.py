"""The plots of one outcome against the score and the calls."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from concord_contracts.cohort import Floats
from concord_contracts.diagnostics import Box, Boxes, Curves, Series
from concord_registry.reports import Plot, style
from concord_registry.reports.distribution import shade
from concord_registry.reports.style import INK, MUTED, SIZE
from concord_registry.signatures.card import score_cuts
from concord_registry.validation.patients import Patients
from concord_registry.validation.result import Validation
from concord_registry.validation.survival import round_times
from concord_stats.performance import follow_up
from concord_stats.roc import roc_curve
from concord_stats.survival import kaplan_meier

MOST_CENSOR_MARKS = 400


def call_colours(patients: Patients) -> dict[str, str]:
    """The most favourable call comes first."""
    calls = list(enumerate(patients.signature.thresholds.calls))[:: -patients.direction]
    return {call: shade(patients.signature, index)[0] for index, call in calls}


def roc(result: Validation) -> Plot:
    patients = result.patients
    responded = patients.outcome.values == 1
    figure, axes = style.canvas(style.HALF, 3.2)
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle="dotted")
    axes.plot(*roc_curve(patients.benefit, responded), color=style.colour(0), linewidth=1.8)
    for positive in patients.positives.values():
        point = positive[~responded].mean(), positive[responded].mean()
        axes.plot(*point, "D", color=style.colour(1), markeredgecolor="white", markersize=7)
    text = f"AUC {result.headline.figure}\nn = {result.n:,}\n{result.label}"
    axes.text(0.98, 0.04, text, ha="right", fontsize=SIZE - 1, color=INK)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return Plot("ROC curve", figure, "A diamond marks each frozen threshold.")


def predictive_value(result: Validation) -> Plot:
    patients, colours = result.patients, call_colours(result.patients)
    figure, axes = style.canvas(style.HALF, 3.2)
    overall, labels = result.get("response_rate", ""), []
    for x, call in enumerate(["", *patients.groups]):
        rate, colour = result.get("response_rate", call), colours.get(call, MUTED)
        name = textwrap.fill(style.shorten(call or "all", 24), 36 // (len(colours) + 1))
        labels.append(f"{name}\n{rate.note if rate.computed else 'nobody'}")
        if rate.estimate is not None and rate.low is not None and rate.high is not None:
            axes.bar(x, rate.estimate, 0.6, color=(colour, 0.35), edgecolor=colour)
            axes.vlines(x, rate.low, rate.high, color=INK, linewidth=1)
            share = f"{rate.estimate:.0%}"
            axes.text(x, rate.high + 0.02, share, ha="center", fontsize=SIZE - 1, color=INK)
    style.guides(axes, y=[overall.estimate or 0])
    axes.set_xticks(range(len(labels)), labels)
    axes.set(ylabel="Responders", ylim=(0, 1.08), xlim=(-0.6, len(labels) - 0.4))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    note = "Exact 95% limits. The bar of the favourable call is its PPV; the dashes are everyone."
    return Plot("PPV against the response rate", figure, note)


def scores_by_outcome(patients: Patients) -> Boxes | Curves:
    outcome, scores, title = patients.observed, patients.score, "Scores by outcome"
    note = f"Higher means {patients.signature.meaning.higher}. Dashes mark each frozen threshold."
    cuts, colours = score_cuts(patients.signature), call_colours(patients)
    if outcome.kind == "activity":
        series = [
            Series(
                label=call,
                x=scores[patients.groups[call]].tolist(),
                y=outcome.values[patients.groups[call]].tolist(),
                style="points",
            )
            # A series takes its colour from its place, so an empty one must keep that too.
            for call in sorted(colours, key=lambda call: style.COLOURS.index(colours[call]))
        ]
        return Curves(
            title=title,
            note=note,
            x_label="Score",
            y_label=outcome.label,
            series=series,
            x_marks=cuts,
        )
    if outcome.event is None:
        groups = {"no response": outcome.values == 0, "response": outcome.values == 1}
    else:
        groups = {"censored": outcome.event == 0, "event": outcome.event == 1}
    boxes = [Box(label=name, values=scores[members].tolist()) for name, members in groups.items()]
    return Boxes(title=title, note=note, y_label="Score", boxes=boxes, y_marks=cuts)


def survival_curves(result: Validation) -> Plot:
    patients, colours = result.patients, call_colours(result.patients)
    time, event = follow_up(patients.outcome)
    below = 0.2 * len(colours) + 0.1
    figure = style.blank(style.WIDTH, 3.3 + below)
    axes, table = map(style.styled, figure.subplots(2, sharex=True, height_ratios=[2.7, below]))
    keys = []
    for i, (call, members) in enumerate(patients.groups.items()):
        if members.any():
            line = _survival_curve(axes, time[members], event[members], colours[call], i)
            keys.append((line, f"{call}: {event[members].sum():.0f} event(s)"))
    ticks, end = round_times(time), time.max() or 1
    axes.set(ylim=(0, 1.03), xlim=(-0.035 * end, 1.035 * end), xticks=ticks)
    axes.set(
        ylabel="Share free of the event", xlabel=style.shorten(result.asked["outcome"]["time"])
    )
    axes.tick_params(labelbottom=True)
    axes.grid(axis="y", color=style.FAINT, linewidth=0.6)
    style.legend(figure, keys)
    _at_risk(table, ticks, {call: time[members] for call, members in patients.groups.items()})
    test = result.get("log_rank")
    note = "Bands are 95% limits, and ticks are censored patients."
    note += f" Log-rank p: {test.p_text}." if test.computed else ""
    return Plot("Kaplan-Meier curves", figure, note)


def _survival_curve(axes: Axes, time: Floats, event: Floats, colour: str, index: int) -> Artist:
    curve = kaplan_meier(time, event)
    low, high = (np.where(np.isnan(edge), curve.survival, edge) for edge in (curve.low, curve.high))
    axes.fill_between(curve.time, low, high, step="post", color=colour, alpha=0.12, linewidth=0)
    dashes = style.DASHES[index % len(style.DASHES)]
    (line,) = axes.step(curve.time, curve.survival, where="post", color=colour, linestyle=dashes)
    censored = np.unique(time[event == 0])
    censored = censored[:: len(censored) // MOST_CENSOR_MARKS + 1]
    axes.plot(censored, curve.survival[curve.step_at(censored)], "|", color=colour, ms=5, mew=0.6)
    return line


def _at_risk(axes: Axes, ticks: Sequence[float] | Floats, times: dict[str, Floats]) -> None:
    for row, time in enumerate(times.values()):
        for tick in ticks:
            count = f"{np.sum(time >= tick):,}"
            axes.text(tick, row, count, ha="center", va="center", fontsize=SIZE - 1, color=INK)
    axes.set_yticks(range(len(times)), [style.shorten(call, 18) for call in times])
    axes.set_ylim(len(times) - 0.5, -0.5)
    axes.set_title("Number at risk", loc="left", fontsize=SIZE - 1, color=MUTED, pad=2)
    axes.tick_params(length=0, labelbottom=False)
    axes.spines[:].set_visible(False)
