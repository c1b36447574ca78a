"""The thresholds over the reference's scores, as the card and a patient's page show them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator

from concord_contracts.cohort import Floats
from concord_contracts.diagnostics import Cell, Table
from concord_registry.reports import style
from concord_registry.reports.report import MOVABLE, Plot
from concord_registry.signatures.card import score_cuts
from concord_registry.signatures.document import Signature
from concord_registry.signatures.model import Ranking, calls


def call_table(signature: Signature, digits: int = 4) -> Table:
    """Tabulate each call's range, and how many reference samples get it."""
    thresholds, scores = signature.thresholds, np.array(signature.reference.scores)
    if thresholds.by_class:
        counts = zip(thresholds.calls, signature.reference.class_counts, strict=True)
        classes: list[list[Cell]] = [[call, f"{n:,} ({n / len(scores):.0%})"] for call, n in counts]
        return Table(title="", columns=["Call", "Reference samples"], rows=classes)
    called = calls(thresholds, scores, Ranking(scores).percentile(scores))
    spans = {"Score": _spans(score_cuts(signature), digits)}
    if thresholds.scale == "percentile":
        spans = {"Percentile": _spans(thresholds.cuts, digits), "As a score": spans["Score"]}
    rows: list[list[Cell]] = [
        [call, *span, f"{(called == call).sum():,} ({(called == call).mean():.0%})"]
        for call, *span in zip(thresholds.calls, *spans.values(), strict=True)
    ]
    return Table(title="", columns=["Call", *spans, "Reference samples"], rows=rows)


def _spans(cuts: Sequence[float], digits: int) -> list[str]:
    texts = [f"{cut:.{digits}g}" for cut in cuts]
    between = [f"{low} to under {high}" for low, high in pairwise(texts)]
    return [f"under {texts[0]}", *between, f"{texts[-1]} or more"]


def distribution(
    signature: Signature,
    score: float | None = None,
    height: float = 2.2,
    batch: Sequence[float] = (),
) -> Figure:
    """Draw the reference's histogram, shaded by call. Mark a patient's `score`, or a `batch`'s."""
    figure, axes = style.canvas(height=height)
    scores, cuts = np.array(signature.reference.scores), score_cuts(signature)
    marked = batch if score is None else [score]
    logarithmic = signature.meaning.unit == "ratio" and min([scores[0], *cuts, *marked]) > 0
    edges = _edges(scores, cuts[0] if cuts else scores[0], logarithmic)
    counts, _ = np.histogram(scores, edges)
    keys: list[tuple[Artist, str]] = []
    if signature.thresholds.by_class:
        axes.stairs(counts, edges, fill=True, facecolor=(style.MUTED, 0.4), linewidth=0)
        keys.append((Patch(facecolor=(style.MUTED, 0.4)), "each reference sample's highest score"))
    else:
        for index, call in enumerate(signature.thresholds.calls):
            # A bar that a cut passes through changes colour at the cut.
            low, high = [-np.inf, *cuts, np.inf][index : index + 2]
            fill = shade(signature, index)
            axes.stairs(counts, np.clip(edges, low, high), fill=True, facecolor=fill, linewidth=0)
            keys.append((Patch(facecolor=fill), call))
        style.guides(axes, x=cuts)
        keys.append((axes.lines[0], "threshold"))
    top = 1.15 * counts.max()
    if score is not None:
        (mark,) = axes.plot([score] * 2, [0, top], "v-", color="black", markevery=[1], ms=8, lw=1.8)
        mark.set_gid(MOVABLE)
        keys.append((mark, "this sample"))
    elif batch:
        (marks,) = axes.plot(
            batch, [top] * len(batch), "v", color=style.INK, ms=5, alpha=0.8, mew=0
        )
        keys.append((marks, "these samples"))
    axes.set(ylim=(0, 1.08 * top), xlabel="Score", ylabel="Reference\nsamples")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if logarithmic:
        axes.set(xscale="log", xlabel="Score (logarithmic scale)")
        if edges[-1] < 1000 * edges[0]:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    style.legend(figure, keys)
    return figure


class SharedPlot(Plot):
    """The distribution, drawn once for all the pages of a batch, with the mark at the median.

    Each page moves the mark by editing the SVG. Drawing a plot takes 90 ms and moving the mark
    under 1 ms, so this saves a minute and a half for 1,000 patients.
    """

    def __init__(self, title: str, signature: Signature) -> None:
        self.signature, self._marked = signature, float(np.median(signature.reference.scores))
        super().__init__(title, self.draw(self._marked))

    def draw(self, score: float) -> Figure:
        return distribution(self.signature, score, height=2.0)

    def marked_at(self, score: float) -> Plot:
        """Give the plot with the mark at `score`. A score beyond the axes is drawn afresh."""
        # Positions are valid only after the figure is laid out, which writing the SVG does.
        svg, axes = self.svg, self.figure.axes[0]
        if not axes.dataLim.containsx(score):
            return Plot(self.title, self.draw(score))
        across = axes.transData - self.figure.transFigure
        start, end = across.transform([(self._marked, 0), (score, 0)])[:, 0]
        points = 72 * ((end - start) * self.width)
        tag = f'<g class="{MOVABLE}"'
        moved = str(svg).replace(tag, f'{tag} transform="translate({points:.6f})"')
        return _MarkedPlot(self, score, Markup(moved))


class _MarkedPlot(Plot):
    """A page needs only the SVG, so the figure is drawn when somebody asks for it."""

    def __init__(self, shared: SharedPlot, score: float, svg: Markup) -> None:
        self.title, self.note, self.svg = shared.title, shared.note, svg
        self.width, self.height = shared.width, shared.height
        self._shared, self._score = shared, score

    @cached_property
    def figure(self) -> Figure:
        return style.literal(self._shared.draw(self._score))


def shade(signature: Signature, index: int) -> tuple[str, float]:
    """Give a call's colour and opacity: blue if most favourable, and vermilion if least."""
    if signature.thresholds.by_class:
        return style.colour(index), 0.7
    last = len(signature.thresholds.cuts)
    rank = last - index if signature.meaning.favourable == "high" else index
    hue = style.colour({0: 0, last: 1}.get(rank, rank + 1))
    # The opacity varies too, so that the calls differ on a grey printer.
    return hue, 0.7 - 0.35 * rank / last


def _edges(scores: Floats, cut: float, logarithmic: bool) -> Floats:
    """Make equal bins, with an edge at the first cut."""
    values, anchor = (np.log(scores), np.log(cut)) if logarithmic else (scores, cut)
    bins = int(np.clip(2 * np.sqrt(len(values)), 8, 45))
    step = np.ptp(values) / bins or 1.0
    first, last = np.floor((np.array([values.min(), values.max()]) - anchor) / step)
    edges: Floats = anchor + step * np.arange(first - 1, last + 3)
    return np.exp(edges) if logarithmic else edges
