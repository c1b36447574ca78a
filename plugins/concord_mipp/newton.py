"""Logistic regression and the linear SVM, fitted by Newton's method.

They are compiled because one search needs some 400,000 small fits. The SVM minimises the squared
hinge loss, and Platt scaling turns its decision values into log-odds.
"""

import numpy as np

from concord_contracts.cohort import Flags, Floats, Positions
from concord_stats.jit import kernel

# If the classes are separable, the logistic loss has no minimum. Like R's glm, stop once a step
# gains almost nothing.
MOST_STEPS = 25
TOLERANCE = 1e-10
SVM_COST = 1.0


@kernel()
def fit_all(x: Floats, cases: Flags, parts: Flags, sets: Positions, svm: bool) -> Floats:
    """Fit one model for each training part and each set of genes.

    Args:
        x: Standardised expression.
        cases: A mask of the sensitive samples.
        parts: Masks of training samples, one per row.
        sets: Columns of `x`, one set per row.
        svm: Fit the SVM instead of logistic regression.

    Returns:
        The coefficients of the log-odds, as parts by sets by coefficients, with the intercept
        first.
    """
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
                _platt_scale(design, target, fitted[part, number])
    return fitted


@kernel(inner=True)
def _platt_scale(design: Floats, target: Floats, beta: Floats) -> None:
    """Rescale `beta` in place from decision values to log-odds, with Platt's smoothed targets."""
    n, cases = len(target), target.sum()
    decision, soft, line = np.ones((n, 2)), np.empty(n), np.zeros(2)
    # Start from the slope at which a sample on the margin has about its target probability.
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
    """Minimise the loss, updating `beta` in place. Each step is halved until the loss falls."""
    size = len(beta)
    step, gradient, hessian = np.empty(size), np.empty(size), np.empty((size, size))
    loss = _derivatives(design, target, svm, beta, gradient, hessian)
    for _ in range(MOST_STEPS):
        _cholesky_solve(hessian, gradient, step)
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
    """Return the loss, and fill its gradient and the lower triangle of its Hessian."""
    # The logistic loss includes sum(log(1 + odds)). Logarithms are slow, so `excess` accumulates
    # product(1 + odds) - 1, and the logarithm is taken at the end or before an overflow.
    loss, excess, size = 0.0, 0.0, len(beta)
    gradient.fill(0)
    hessian.fill(0)
    for i in range(len(design)):
        value = 0.0
        for j in range(size):
            value += design[i, j] * beta[j]
        odds = 0.0 if svm else np.exp(-abs(value))
        sample_loss, slope, curvature = (
            _hinge(value, target[i]) if svm else _logistic(value, target[i], odds)
        )
        loss, excess = loss + sample_loss, excess + odds + excess * odds
        if excess > 1e300:
            loss, excess = loss + np.log(excess), 0.0
        for j in range(size):
            gradient[j] += slope * design[i, j]
            weighted = curvature * design[i, j]
            for k in range(j + 1):
                hessian[j, k] += weighted * design[i, k]
    if svm:
        for j in range(1, size):
            loss += beta[j] ** 2 / 2
            gradient[j] += beta[j]
            hessian[j, j] += 1
    return float(loss + np.log1p(excess))


@kernel(inner=True)
def _logistic(value: float, target: float, odds: float) -> tuple[float, float, float]:
    """Return one sample's logistic loss, without its term log(1 + odds), and two derivatives.

    `odds` is exp(-|value|), the odds of the less likely class.
    """
    unlikely = odds / (1 + odds)
    slope = (1 - target) - unlikely if value > 0 else unlikely - target
    return value * ((value > 0) - target), slope, unlikely * (1 - unlikely)


@kernel(inner=True)
def _hinge(value: float, target: float) -> tuple[float, float, float]:
    """Return one sample's squared hinge loss, and its first two derivatives."""
    sign = 2 * target - 1
    gap = max(1 - sign * value, 0.0)
    return SVM_COST * gap**2, -2 * SVM_COST * sign * gap, 2 * SVM_COST * (gap > 0)


@kernel(inner=True)
def _cholesky_solve(matrix: Floats, right: Floats, solution: Floats) -> None:
    """Solve matrix @ solution = right, overwriting `matrix`. A collinear column gets zero."""
    size = len(right)
    for j in range(size):
        diagonal, solution[j] = matrix[j, j], right[j]
        for k in range(j):
            solution[j] -= matrix[j, k] * solution[k]
            for i in range(j, size):
                matrix[i, j] -= matrix[i, k] * matrix[j, k]
        matrix[j, j] = np.sqrt(matrix[j, j]) if matrix[j, j] > 1e-11 * diagonal else np.inf
        solution[j] /= matrix[j, j]
        for i in range(j + 1, size):
            matrix[i, j] /= matrix[j, j]
    for j in range(size - 1, -1, -1):
        solution[j] /= matrix[j, j]
        for i in range(j):
            solution[i] -= matrix[j, i] * solution[j]


@kernel(inner=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
