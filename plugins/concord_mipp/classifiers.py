"""The four classifiers, and how each tries every candidate gene in every fold at once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from concord_contracts.cohort import Flags, Floats, Positions
from concord_stats.discriminant import LEAST_VARIANCE, Rules, centre, lda, qda


class Trials(Protocol):
    """A model that grows by one gene at a time, cross-validated over fixed folds."""

    def log_odds(self) -> Floats:
        """Give samples x genes: each sample's held-out log-odds, were that gene added."""
        ...

    def add(self, gene: int) -> None: ...


class Classifier(NamedTuple):
    fit: Callable[[Floats, Flags, Flags], Rules]
    trials: Callable[[Floats, Flags, Positions], Trials]


def _training_parts(fold: Positions) -> Flags:
    parts: Flags = fold != np.arange(fold.max() + 1)[:, None]
    return parts


class _Gaussian:
    """Held-out log densities under one covariance per fold, around one mean or several.

    Adding a gene regresses it out of all the others. A further gene then adds only the density
    of its own residual, so no matrix is ever inverted.
    """

    def __init__(self, residuals: Floats, df: Floats, deviations: Floats, fold: Positions) -> None:
        self._residuals = residuals / np.sqrt(df)[:, None, None]
        self._deviations, self._fold = deviations, fold
        self._chosen = np.zeros((*deviations.shape[:-1], 1))
        self._update()

    def _update(self) -> None:
        squares = np.einsum("fij,fij->fj", self._residuals, self._residuals)
        self._variance = np.maximum(squares, LEAST_VARIANCE)
        distance = self._deviations**2 / self._variance[self._fold]
        self.density: Floats = self._chosen - (distance + np.log(self._variance)[self._fold]) / 2

    def add(self, gene: int) -> None:
        column = self._residuals[..., [gene]]
        slopes = column.mT @ self._residuals / self._variance[:, gene, None, None]
        self._residuals -= column * slopes
        self._deviations -= self._deviations[..., [gene]] * slopes[self._fold, 0]
        self._chosen = self.density[..., [gene]]
        self._update()


class _DiscriminantTrials:
    def __init__(self, x: Floats, cases: Flags, fold: Positions, pooled: bool) -> None:
        parts = _training_parts(fold)
        both = one, zero = centre(x, parts & cases), centre(x, parts & ~cases)
        self._prior: Floats = np.log(one.size / zero.size)[fold, None]
        deviations = np.stack([x - group.mean[fold] for group in both])
        if pooled:
            df = one.size + zero.size - 2
            self._gaussians = [_Gaussian(one.residuals + zero.residuals, df, deviations, fold)]
        else:
            self._gaussians = [
                _Gaussian(group.residuals, group.size - 1, own[None], fold)
                for group, own in zip(both, deviations, strict=True)
            ]

    def log_odds(self) -> Floats:
        one, zero = (density for gaussian in self._gaussians for density in gaussian.density)
        odds: Floats = one - zero + self._prior
        return odds

    def add(self, gene: int) -> None:
        for gaussian in self._gaussians:
            gaussian.add(gene)


def _coefficients(x: Floats, cases: Flags, parts: Flags, sets: Positions, svm: bool) -> Floats:
    # Only these two classifiers pay for importing numba.
    from concord_mipp.newton import fit_all

    return fit_all(np.ascontiguousarray(x), cases, parts, sets, svm)


def _newton(x: Floats, cases: Flags, parts: Flags, svm: bool) -> Rules:
    fitted = _coefficients(x, cases, parts, np.arange(x.shape[1])[None], svm)[:, 0]
    return Rules(fitted[:, 0], fitted[:, 1:])


class _NewtonTrials:
    def __init__(self, x: Floats, cases: Flags, fold: Positions, svm: bool) -> None:
        self._x, self._cases, self._fold, self._svm = x, cases, fold, svm
        self._sets = np.arange(x.shape[1])[:, None]

    def log_odds(self) -> Floats:
        parts = _training_parts(self._fold)
        fitted = _coefficients(self._x, self._cases, parts, self._sets, self._svm)[self._fold]
        odds: Floats = fitted[..., 0] + np.vecdot(fitted[..., 1:], self._x[:, self._sets])
        return odds

    def add(self, gene: int) -> None:
        self._sets = np.insert(self._sets, -1, gene, axis=1)


CLASSIFIERS = {
    "lda": Classifier(lda, partial(_DiscriminantTrials, pooled=True)),
    "qda": Classifier(qda, partial(_DiscriminantTrials, pooled=False)),
    "logistic": Classifier(partial(_newton, svm=False), partial(_NewtonTrials, svm=False)),
    "svm": Classifier(partial(_newton, svm=True), partial(_NewtonTrials, svm=True)),
}
