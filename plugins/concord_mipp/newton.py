"""Logistic regression and the linear SVM, compiled, since one search needs some 400,000 fits."""

import numpy as np

from concord_contracts.cohort import Flags, Floats, Positions
from concord_stats.compiling import kernel

# Separable classes have no logistic optimum. Like R's glm, stop once the loss is negligible.
MOST_STEPS = 25
TOLERANCE = 1e-10
SVM_COST = 1.0


@kernel()
def fit_all(x: Floats, cases: Flags, parts: Flags, sets: Positions, svm: bool) -> Floats:
    """Give parts x gene sets x coefficients of the log-odds, with the intercept first."""
    size = sets.shape[1] + 1
    fitted = np.zeros((len(parts), len(sets), size))
    for part in range(len(parts)):
        rows = np.flatnonzero(parts[part])
        design, target = np.ones((len(rows), size)), np.zeros(len(rows))
        for number in range(len(sets)):
            for i, row in enumerate(rows):
                target[i] = cases[row]
                for j in range(1, size):
                    design[i, j] = x[row, sets[number, j - 1]]
            _minimise(design, target, svm, fitted[part, number])
            if svm:
                _calibrate(design, target, fitted[part, number])
    return fitted


@kernel(inner=True)
def _calibrate(design: Floats, target: Floats, beta: Floats) -> None:
    """Turn decision values into log-odds by Platt's sigmoid, with his softened targets."""
    n, cases = len(target), target.sum()
    decision, soft, line = np.ones((n, 2)), np.empty(n), np.zeros(2)
    # The margin is at 1, where the sigmoid is about at its targets.
    line[1] = np.log(n / 2)
    for i in range(n):
        decision[i, 1] = _dot(design[i], beta)
        soft[i] = (cases + 1) / (cases + 2) if target[i] else 1 / (n - cases + 2)
    _minimise(decision, soft, np.bool_(False), line)
    for j in range(len(beta)):
        beta[j] *= line[1]
    beta[0] += line[0]


@kernel(inner=True)
def _minimise(design: Floats, target: Floats, svm: bool | np.bool_, beta: Floats) -> None:
    """Move `beta` by Newton steps, each halved until the loss falls."""
    size = len(beta)
    step, gradient, hessian = np.empty(size), np.empty(size), np.empty((size, size))
    loss = _derivatives(design, target, svm, beta, gradient, hessian)
    for _ in range(MOST_STEPS):
        _solve(hessian, gradient, step)
        last = _dot(step, gradient) < TOLERANCE
        for j in range(size):
            beta[j] -= step[j]
        if last:
            return
        before, loss = loss, _derivatives(design, target, svm, beta, gradient, hessian)
        for _ in range(60):
            if loss <= before:
                break
            for j in range(size):
                step[j] /= 2
                beta[j] += step[j]
            loss = _derivatives(design, target, svm, beta, gradient, hessian)


@kernel(inner=True)
def _derivatives(
    design: Floats,
    target: Floats,
    svm: bool | np.bool_,
    beta: Floats,
    gradient: Floats,
    hessian: Floats,
) -> float:
    """Give the loss, and fill its gradient and the lower triangle of its Hessian."""
    # `excess` is product(1 + odds) - 1, so that one logarithm serves many samples.
    loss, excess, size = 0.0, 0.0, len(beta)
    gradient.fill(0)
    hessian.fill(0)
    for i in range(len(design)):
        value = 0.0
        for j in range(size):
            value += design[i, j] * beta[j]
        odds = 0.0 if svm else np.exp(-abs(value))
        own, slope, bend = _hinge(value, target[i]) if svm else _logistic(value, target[i], odds)
        loss, excess = loss + own, excess + odds + excess * odds
        if excess > 1e300:
            loss, excess = loss + np.log(excess), 0.0
        for j in range(size):
            gradient[j] += slope * design[i, j]
            bent = bend * design[i, j]
            for k in range(j + 1):
                hessian[j, k] += bent * design[i, k]
    if svm:
        for j in range(1, size):
            loss += beta[j] ** 2 / 2
            gradient[j] += beta[j]
            hessian[j, j] += 1
    return float(loss + np.log1p(excess))


@kernel(inner=True)
def _logistic(value: float, target: float, odds: float) -> tuple[float, float, float]:
    """The loss lacks log(1 + odds), where the odds are those of the unlikelier class."""
    unlikely = odds / (1 + odds)
    slope = (1 - target) - unlikely if value > 0 else unlikely - target
    return value * ((value > 0) - target), slope, unlikely * (1 - unlikely)


@kernel(inner=True)
def _hinge(value: float, target: float) -> tuple[float, float, float]:
    """The squared hinge, which Newton's method minimises in a few steps."""
    sign = 2 * target - 1
    gap = max(1 - sign * value, 0.0)
    return SVM_COST * gap**2, -2 * SVM_COST * sign * gap, 2 * SVM_COST * (gap > 0)


@kernel(inner=True)
def _solve(square: Floats, right: Floats, answer: Floats) -> None:
    """Solve by Cholesky, in place. A column that repeats earlier ones gets zero."""
    size = len(right)
    for j in range(size):
        diagonal, answer[j] = square[j, j], right[j]
        for k in range(j):
            answer[j] -= square[j, k] * answer[k]
            for i in range(j, size):
                square[i, j] -= square[i, k] * square[j, k]
        square[j, j] = np.sqrt(square[j, j]) if square[j, j] > 1e-11 * diagonal else np.inf
        answer[j] /= square[j, j]
        for i in range(j + 1, size):
            square[i, j] /= square[j, j]
    for j in range(size - 1, -1, -1):
        answer[j] /= square[j, j]
        for i in range(j):
            answer[i] -= square[j, i] * answer[j]


@kernel(inner=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
