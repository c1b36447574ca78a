"""The LASSO-Cox path and its cross-validation, with the conventions of glmnet 4.

A fit minimises -(Breslow's log partial likelihood) / n + penalty x sum |b|, on columns standardised
within its own samples. All fits share one single-precision matrix: a fit is a mask over the
samples, and its standardisation a factor on each gene's penalty. They advance together, each on a
small working set, and one matrix product then checks every gene for several penalties of each.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from concord_contracts.cohort import Flags, Floats, Positions
from concord_endorse.descent import Singles, descend

# glmnet's 100 penalties down to a hundredth. With more samples than genes it spreads them down to
# a ten-thousandth; here the step stays and the path goes on, so that patience means one thing.
FRACTIONS = np.geomspace(1, 1e-4, 199)
PATIENCE = 10
# The most by which a solution may breach the optimality conditions, as a share of the penalty.
TOLERANCE = 1e-3
BLOCK = 6
# A gene joins the working set when its score is forecast to come this near to the penalty.
REACH = 0.9


class Design:
    """A cohort laid out for the solver. Arguments and results keep the cohort's own order."""

    def __init__(self, x: Floats, time: Floats, event: Floats) -> None:
        self.order = np.argsort(-time, kind="stable")
        self.event = event[self.order]
        self._lasts = np.flatnonzero(np.diff(time[self.order], append=-np.inf))
        self.x: Singles = np.empty(x.shape[::-1], np.float32)
        self.sd = np.empty(x.shape[1])
        for start in range(0, x.shape[1], 512):
            columns = slice(start, start + 512)
            part = x[self.order, columns]
            self.sd[columns] = np.where(np.ptp(part, axis=0) > 0, part.std(axis=0), np.inf)
            self.x[columns] = ((part - part.mean(axis=0)) / self.sd[columns]).T

    def risks(self, rows: Flags) -> Floats:
        """Describe some samples as `descend` takes them."""
        inside = rows[self.order]
        event, ending = inside * self.event, np.zeros(len(rows))
        ending[self._lasts] = np.diff(np.cumsum(event)[self._lasts], prepend=0)
        return np.array([inside, event, ending])

    def spreads(self, masks: Flags) -> Singles:
        """Give each gene's SD within each mask; infinity where it is constant, to keep it out."""
        shares = (masks[:, self.order] / masks.sum(axis=1, keepdims=True)).astype(np.float32)
        spreads = np.empty((len(masks), len(self.x)), np.float32)
        for start in range(0, len(self.x), 128):
            part = self.x[start : start + 128]
            squares = shares @ np.square(part).T
            variance = squares - np.square(shares @ part.T)
            spreads[:, start : start + 128] = np.where(variance > 1e-4 * squares, variance, np.inf)
        return np.sqrt(spreads)

    def correlations(self, genes: Positions, rows: Flags, spread: Singles) -> Singles:
        """Correlate some genes with all, within the `rows` whose `spread` is given."""
        inside, chosen = rows[self.order], self.x[genes]
        centred = (chosen - chosen[:, inside].mean(axis=1, keepdims=True)) * inside
        r: Singles = centred / spread[genes, None] @ self.x.T / (spread * int(rows.sum()))
        return r


@dataclass(frozen=True)
class Path:
    """The fits to all the samples given, and with folds the held-out deviance per event."""

    penalties: Floats
    solutions: Sequence[tuple[Positions, Floats]]
    sd: Floats
    spread: Singles
    explained: Floats
    deviance: Floats
    standard_error: Floats

    def coefficients(self, index: int) -> Floats:
        """Give one penalty's coefficients, on the scale of the input."""
        beta = np.zeros(len(self.sd))
        genes, values = self.solutions[index]
        beta[genes] = values / self.sd[genes]
        return beta

    @property
    def minimum(self) -> int:
        return int(np.argmin(self.deviance))

    @property
    def one_standard_error(self) -> int:
        """The largest penalty whose deviance is within one standard error of the least."""
        limit = (self.deviance + self.standard_error)[self.minimum]
        return int(np.argmax(self.deviance <= limit))


class _Fit:
    """One mask's progress along the path. A gene's score is the gradient over n and its SD."""

    def __init__(self, design: Design, rows: Flags, spread: Singles, judged: Floats) -> None:
        self.x, self.risks, self.judged = design.x, design.risks(rows), judged
        self.events = self.risks[1].sum()
        self.saturated = -xlogy(self.risks[2], self.risks[2]).sum()
        self.scale = spread * np.float32(rows.sum())
        self.solutions: list[tuple[Positions, Floats]] = []
        self.likelihoods = np.empty((0, 2))
        self.stalled = False
        self._earlier = np.zeros((2, len(spread)))
        self._missed = np.zeros(len(spread), dtype=bool)

    def null(self) -> tuple[Singles, float]:
        """Give the residuals and the log likelihood of the model with no gene."""
        none, earlier = np.empty(0, np.intp), np.empty((2, 0))
        _, residuals, likelihoods = descend(
            self.x, none, np.empty(0), self.risks, self.judged, np.ones(1), earlier, TOLERANCE
        )
        return residuals[0], likelihoods[0, 0]

    def start(self, gradient: Singles) -> None:
        self.score = gradient / self.scale
        self.penalty = float(np.abs(self.score).max())
        self._slope = np.zeros_like(self.score)

    def propose(self, penalties: Floats, tolerance: float) -> Singles:
        """Solve for the next penalties on the genes likely to matter, and give the residuals."""
        last = float(penalties[-1])
        forecast = np.abs(self.score + self._slope * (last - self.penalty))
        likely = (forecast > REACH * last) | self._missed | (self._earlier[1] != 0)
        self._working, self._penalties = np.flatnonzero(likely), penalties
        self._betas, residuals, self._likelihoods = descend(
            self.x,
            self._working,
            self.scale[self._working].astype(np.float64),
            self.risks,
            self.judged,
            penalties,
            self._earlier.take(self._working, axis=1),
            tolerance,
        )
        self.stalled = not len(residuals)
        return residuals

    def review(self, gradients: Singles, tolerance: float) -> None:
        """Accept the proposals up to the first that wrongly left a gene out."""
        scores, penalties = gradients / self.scale, self._penalties[: len(gradients)]
        breaches = np.abs(scores) > (penalties[:, None] * (1 + tolerance)).astype(np.float32)
        breaches[:, self._working] = False
        good = int(np.argmax(np.append(breaches.any(axis=1), True)))
        self._missed = breaches.any(axis=0) | (self._missed & (good == 0))
        if not good:
            return
        self.solutions += [(self._working, beta) for beta in self._betas[:good]]
        self.likelihoods = np.concatenate([self.likelihoods, self._likelihoods[:good]])
        self._earlier.fill(0)
        for row, (genes, beta) in zip((1, 0), self.solutions[::-1], strict=False):
            self._earlier[row, genes] = beta
        score, penalty = scores[good - 1].copy(), float(penalties[good - 1])
        if penalty < self.penalty:
            self._slope = (score - self.score) / (penalty - self.penalty)
            self.score, self.penalty = score, penalty


def lasso_path(
    design: Design,
    fold: Positions,
    fractions: Floats | None = None,
    patience: int = PATIENCE,
    tolerance: float = TOLERANCE,
) -> Path:
    """Fit the samples whose `fold` is not negative, and cross-validate if they have several folds.

    The penalties are falling `fractions` of the least that selects nothing. The path ends
    `patience` penalties past the least deviance, or before one at which a fit does not converge.
    """
    rows, numbers = fold >= 0, np.unique(fold[fold >= 0])
    masks = np.array([rows, *(rows & (fold != k) for k in numbers if len(numbers) > 1)])
    spreads, judged = design.spreads(masks), design.risks(rows)
    fits = [_Fit(design, *pair, judged) for pair in zip(masks, spreads, strict=True)]
    residuals, nulls = zip(*(fit.null() for fit in fits), strict=True)
    for fit, gradient in zip(fits, np.array(residuals) @ design.x.T, strict=True):
        fit.start(gradient)
    if fractions is None:
        fractions = FRACTIONS[:100] if rows.sum() < len(design.x) else FRACTIONS
    penalties = max(fits[0].penalty, 1e-6) * fractions
    done, end = 0, min(len(penalties), patience + 1) if fits[1:] else len(penalties)
    while done < end:
        _advance(design, fits, penalties[:end], tolerance)
        done = min(len(fit.solutions) for fit in fits)
        deviance, error = _held_out(fits, done)
        if fits[1:] and done:
            end = min(len(penalties), int(np.argmin(deviance)) + patience + 1)
        end = min([end, *(len(fit.solutions) for fit in fits if fit.stalled)])
    gain = fits[0].likelihoods[:end, 0] - nulls[0]
    explained = gain / max(fits[0].saturated - nulls[0], 1e-300)
    solutions = fits[0].solutions[:end]
    return Path(penalties[:end], solutions, design.sd, spreads[0], explained, deviance, error)


def _advance(design: Design, fits: Sequence[_Fit], penalties: Floats, tolerance: float) -> None:
    behind = [fit for fit in fits if len(fit.solutions) < len(penalties)]
    proposals = [fit.propose(penalties[len(fit.solutions) :][:BLOCK], tolerance) for fit in behind]
    gradients = np.concatenate(proposals) @ design.x.T
    parts = np.split(gradients, np.cumsum([len(residuals) for residuals in proposals])[:-1])
    for fit, part in zip(behind, parts, strict=True):
        fit.review(part, tolerance)


def _held_out(fits: Sequence[_Fit], count: int) -> tuple[Floats, Floats]:
    """Give the mean and standard error, weighted by events, of the deviance that a fold adds."""
    whole, *parts = fits
    if not parts or not count:
        return np.empty(0), np.empty(0)
    likelihoods = np.array([fit.likelihoods[:count] for fit in parts])
    saturated = np.array([[whole.saturated - fit.saturated] for fit in parts])
    added = 2 * (saturated - likelihoods[..., 1] + likelihoods[..., 0])
    events = np.array([whole.events - fit.events for fit in parts])
    mean = added.sum(axis=0) / events.sum()
    squares = (added[events > 0] / events[events > 0, None] - mean) ** 2
    return mean, np.sqrt(events[events > 0] @ squares / events.sum() / (len(parts) - 1))
