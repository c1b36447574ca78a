"""The compiled core of LASSO-Cox: one fit, over a few penalties, on a working set of genes.

Samples are in order of falling time, so a risk set is a prefix. `x` is genes x samples. A fit's
`risks` has three rows: 1 for its samples, 1 for its events, and the number of events at each time,
placed at the last sample with that time.

A step linearises the likelihood and makes one sweep of coordinate descent. Anderson's method mixes
the last few steps, and the mix is kept only if the objective falls. These are plain loops over
arrays that the caller made, because NumPy calls would multiply the time to compile.
"""

import math

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats, Positions
from concord_stats.jit import kernel

Singles = NDArray[np.float32]

MEMORY = 6
MOST_SWEEPS = 5000
# A gene this near to entering is swept with those that are in.
NEAR = 0.98
# How often the rest of the working set is looked at before the sweeps have settled.
RESCAN = 16
# A sweep meets the breaches before it mends them. After one that met none over this many times the
# tolerance, a scan may well pass, and it costs far less than another sweep.
HOPEFUL = 1.5
# Steps are shorter by this factor, which takes fewer sweeps among correlated genes.
DAMPING = 1.25
# Rounding in the objective, which must not count as a rise.
SLACK = 1e-9


def descend(
    x: Singles,
    working: Positions,
    scale: Floats,
    risks: Floats,
    judged: Floats,
    penalties: Floats,
    earlier: Floats,
    tolerance: float,
) -> tuple[Floats, Singles, Floats]:
    """Minimise -log likelihood + penalty x sum(scale x |beta|) for each penalty in turn.

    `earlier` holds the two solutions before. Gives, for as many penalties as converged, the
    coefficients, the martingale residuals, and the log likelihoods under `risks` and `judged`.
    """
    count, samples, genes = len(penalties), x.shape[1], len(working)
    betas = np.concatenate([earlier, np.empty((count, genes))])
    residuals, likelihoods = np.empty((count, samples), np.float32), np.empty((count, 2))
    scratch = (
        np.empty((2 * MEMORY + 2, genes + samples)),
        np.empty((MEMORY, 2 * MEMORY + 1)),
        np.empty((2, samples)),
        np.empty((2, samples), np.float32),
        np.empty((2, genes)),
        np.empty(genes, np.intp),
    )
    given = (x, working, scale, risks, judged, penalties, tolerance)
    solved = _solve(*given, betas, residuals, likelihoods, *scratch)
    return betas[2 : 2 + solved], residuals[:solved], likelihoods[:solved]


@kernel(reorder=True)
def _solve(
    x: Singles,
    working: Positions,
    scale: Floats,
    risks: Floats,
    judged: Floats,
    penalties: Floats,
    tolerance: float,
    betas: Floats,
    residuals: Singles,
    likelihoods: Floats,
    points: Floats,
    gram: Floats,
    doubles: Floats,
    singles: Singles,
    moments: Floats,
    active: Positions,
) -> int:
    # A point is the coefficients followed by the linear predictor, which mixes as they do.
    genes = len(working)
    point, before = points[-1], points[-2]
    eta, weight, spare = point[genes:], singles[0], singles[1]
    for k in range(len(penalties)):
        penalty, residual = penalties[k], residuals[k]
        for i in range(len(point)):
            point[i] = 0.0
        for j in range(genes):
            ahead = 2 * betas[k + 1, j] - betas[k, j]
            if ahead * betas[k + 1, j] > 0:
                _move(x[working[j]], point, j, ahead, eta)
        worst, objective = 0.0, math.inf
        # A plain 0 would make numba compile each helper for that literal too.
        count = held = sweeps = np.int64(0)
        while True:
            likelihood = _linearise(eta, risks, doubles, residual, weight)
            value = -likelihood
            for j in range(genes):
                value += penalty * scale[j] * abs(point[j])
            sweeps += 1
            if sweeps > MOST_SWEEPS:
                return k
            if not value <= objective + SLACK:
                # Undo the mixing if there was any, and otherwise halve the step.
                plain = points[(held - 1) % MEMORY]
                for i in range(len(point)):
                    point[i] = plain[i] if held > 1 else (point[i] + before[i]) / 2
                held = np.int64(0)
                continue
            objective = value
            due = sweeps % RESCAN == RESCAN // 2
            if due or worst <= HOPEFUL * tolerance:
                # A scan that can only confirm success gives up at the first breach.
                limit = math.inf if due or not count else tolerance
                worst, count = _scan(
                    x, working, scale, penalty, point, residual, active, count, limit
                )
                if worst <= tolerance:
                    break
            for i in range(len(point)):
                before[i] = point[i]
            if held % RESCAN == 0:
                for j in range(genes):
                    moments[1, j] = 0.0
            worst = _sweep(
                x, working, scale, penalty, point, residual, singles, moments, active, count
            )
            _mix(x, working, points, gram, held)
            held += 1
        for j in range(genes):
            betas[k + 2, j] = point[j]
        likelihoods[k, 0] = likelihood
        likelihoods[k, 1] = _linearise(eta, judged, doubles, spare, weight)
    return len(penalties)


@kernel(reorder=True, inner=True)
def _move(column: Singles, point: Floats, j: int, value: float, eta: Floats) -> None:
    step, point[j] = value - point[j], value
    for i in range(len(eta)):
        eta[i] += step * column[i]


@kernel(reorder=True, inner=True)
def _dot(column: Singles, residual: Singles) -> np.float32:
    total = np.float32(0)
    for i in range(len(residual)):
        total += column[i] * residual[i]
    return total


@kernel(reorder=True, inner=True)
def _exp(value: float) -> float:
    """Taylor's series at a 1024th, squared ten times. Unlike `math.exp`, it runs in vectors.

    The relative error is under 1e-12 from -60 to 60, and under 1e-8 from -200 to 200.
    """
    r = (-750.0 if value < -750 else value) / 1024
    tail = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320)))
    power = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * tail))))
    for _ in range(10):
        power *= power
    return power


@kernel(reorder=True, inner=True)
def _linearise(
    eta: Floats, risks: Floats, doubles: Floats, residual: Singles, weight: Singles
) -> float:
    """Give Breslow's log likelihood, and each sample's residual and expected number of events."""
    inside, event, ending = risks[0], risks[1], risks[2]
    hazard, jump = doubles[0], doubles[1]
    for i in range(len(eta)):
        value = _exp(eta[i])
        hazard[i] = value if inside[i] else 0.0
    # One logarithm serves for many events, as long as their product stays in range.
    likelihood, at_risk, product = 0.0, 0.0, 1.0
    for i in range(len(eta)):
        at_risk += hazard[i]
        jump[i] = at_risk
        if ending[i] == 1 and 1e-300 < product * at_risk < 1e300:
            product *= at_risk
        elif ending[i]:
            likelihood -= ending[i] * math.log(at_risk) + math.log(product)
            product = 1.0
    likelihood -= math.log(product)
    for i in range(len(eta)):
        value = ending[i] / jump[i]
        jump[i] = value if ending[i] else 0.0
    cumulative = 0.0
    for i in range(len(eta) - 1, -1, -1):
        cumulative += jump[i]
        hazard[i] *= cumulative
    for i in range(len(eta)):
        likelihood += event[i] * eta[i]
        weight[i] = hazard[i]
        residual[i] = event[i] - hazard[i]
    return likelihood if cumulative < math.inf else -math.inf


@kernel(reorder=True, inner=True)
def _breach(pull: float, beta: float) -> float:
    return abs(pull - math.copysign(1.0, beta)) if beta else abs(pull) - 1


@kernel(reorder=True, inner=True)
def _scan(
    x: Singles,
    working: Positions,
    scale: Floats,
    penalty: float,
    point: Floats,
    residual: Singles,
    active: Positions,
    listed: np.int64,
    limit: float,
) -> tuple[float, np.int64]:
    """Give the worst breach of optimality, as a share of the penalty, and list what to sweep.

    If one of the genes `listed` already breaches by more than `limit`, the list stands.
    """
    for place in range(listed if limit < math.inf else 0):
        j = active[place]
        breach = _breach(_dot(x[working[j]], residual) / (penalty * scale[j]), point[j])
        if breach > limit:
            return breach, listed
    worst, count = 0.0, np.int64(0)
    for j in range(len(working)):
        pull = _dot(x[working[j]], residual) / (penalty * scale[j])
        breach = _breach(pull, point[j])
        worst = breach if breach > worst else worst
        if point[j] or abs(pull) > NEAR:
            active[count] = j
            count += 1
    return worst, count


@kernel(reorder=True, inner=True)
def _sweep(
    x: Singles,
    working: Positions,
    scale: Floats,
    penalty: float,
    point: Floats,
    residual: Singles,
    singles: Singles,
    moments: Floats,
    active: Positions,
    count: np.int64,
) -> float:
    """Update each active gene once, and give the worst breach met on the way.

    Each is centred by the weights, since the likelihood is blind to a shift of all samples.
    `moments` keeps that mean and the curvature, 0 if unknown, for a few sweeps: they hardly move,
    and they set only the size of a step, not where the steps end.
    """
    weight, change = singles[0], singles[1]
    total = worst = 0.0
    for i in range(len(weight)):
        total += weight[i]
        change[i] = 0
    score = _dot(x[working[active[0]]], residual) if count else np.float32(0)
    for place in range(count):
        j, ahead = active[place], x[working[active[place + 1 if place + 1 < count else place]]]
        column, limit = x[working[j]], penalty * scale[j]
        if not moments[1, j]:
            first = second = np.float32(0)
            for i in range(len(weight)):
                first += column[i] * weight[i]
                second += column[i] * weight[i] * column[i]
            moments[0, j] = first / total
            moments[1, j] = second - first * first / total + 1e-5 * second + 1e-12
        curvature = DAMPING * moments[1, j]
        target = score + curvature * point[j]
        value = math.copysign(abs(target) - limit, target) / curvature if abs(target) > limit else 0
        if value != point[j]:
            breach = abs(value - point[j]) * curvature / limit
            worst = breach if breach > worst else worst
            step, mean = np.float32(value - point[j]), np.float32(moments[0, j])
            point[j], score = value, np.float32(0)
            # The next gene's score comes in the same pass, which hides the wait for its column.
            for i in range(len(weight)):
                level = column[i]
                left = residual[i] - step * weight[i] * (level - mean)
                residual[i] = left
                change[i] += step * level
                score += ahead[i] * left
        else:
            score = _dot(ahead, residual)
    eta = point[len(working) :]
    for i in range(len(eta)):
        eta[i] += change[i]
    return worst


@kernel(reorder=True, inner=True)
def _mix(x: Singles, working: Positions, points: Floats, gram: Floats, held: np.int64) -> None:
    """Remember the step just made, and move to the mix of the last few whose step is least.

    `points` holds where those steps led, then the steps, the point before, and the point.
    """
    genes, slot, size = len(working), held % MEMORY, held + 1 if held < MEMORY else np.int64(MEMORY)
    point, before, latest, step = points[-1], points[-2], points[slot], points[MEMORY + slot]
    for i in range(len(point)):
        latest[i] = point[i]
        step[i] = point[i] - before[i]
    for a in range(size):
        other, product = points[MEMORY + a], 0.0
        for j in range(genes):
            product += step[j] * other[j]
        gram[a, slot] = gram[slot, a] = product
    if size == 1:
        return
    total = _shares(gram, size)
    for a in range(size):
        share, other = gram[a, -1] / total, points[a]
        for i in range(len(point)):
            point[i] += share * (other[i] - latest[i])
    eta = point[genes:]
    for j in range(genes):
        if point[j] and point[j] * latest[j] <= 0:
            _move(x[working[j]], point, j, 0.0, eta)


@kernel(inner=True)
def _shares(gram: Floats, size: np.int64) -> float:
    """Solve G z = 1 by elimination in the spare columns. Leave z in the last, and give its sum."""
    for a in range(size):
        for b in range(size):
            gram[a, MEMORY + b] = gram[a, b] * (1 + 1e-8 if a == b else 1.0)
        gram[a, -1] = 1.0
    for a in range(size):
        for b in range(size):
            factor = 0.0 if a == b else gram[b, MEMORY + a] / gram[a, MEMORY + a]
            for c in range(MEMORY + a, MEMORY + size):
                gram[b, c] -= factor * gram[a, c]
            gram[b, -1] -= factor * gram[a, -1]
    total = 0.0
    for a in range(size):
        gram[a, -1] /= gram[a, MEMORY + a]
        total += gram[a, -1]
    return total
