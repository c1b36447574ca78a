"""The two curve models against SciPy's solvers."""

import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares, minimize

from concord_doses.curves import PENALTIES, MonotoneSpline
from concord_doses.sigmoid import fit_sigmoids, inhibition, limits
from concord_stats.splines import Smoother

X = np.linspace(-3, 1, 8)
GRID = np.linspace(-3, 1, 57)


def noisy(count, sd):
    rng = np.random.default_rng(0)
    truth = rng.uniform([-10, 25, -3.5, 0.4], [10, 100, 2, 3], (count, 4))
    return truth, inhibition(truth, X) + rng.normal(0, sd, (count, len(X)))


@pytest.mark.parametrize("plateaus", [True, False])
def test_sigmoids_fit_as_well_as_scipy_started_at_the_truth(plateaus):
    truth, y = noisy(60, 7)
    x, weights = np.tile(X, (60, 1)), np.tile([1.0, 3.0], (60, 4))
    fitted, (lower, upper) = fit_sigmoids(x, y, weights, plateaus), limits(x, y, plateaus)
    assert ((lower <= fitted) & (fitted <= upper)).all()
    for i in range(60):

        def residuals(theta, i=i):
            return np.sqrt(weights[i]) * (inhibition(theta[None], X)[0] - y[i])

        start = truth[i].clip(lower[i], upper[i])
        peer = least_squares(residuals, start, bounds=(lower[i], upper[i] + 1e-9))
        assert (residuals(fitted[i]) ** 2).sum() <= 2 * peer.cost * (1 + 1e-4)


def test_a_sigmoid_does_not_depend_on_the_other_curves():
    _, y = noisy(20, 7)
    x, weights = np.tile(X, (20, 1)), np.ones(y.shape)
    alone = fit_sigmoids(x[:1], y[:1], weights[:1], True)
    np.testing.assert_allclose(alone[0], fit_sigmoids(x, y, weights, True)[0], rtol=1e-9)


def scipy_spline(y, counts, penalty):
    """Convert the penalty to SciPy's scale through t^2, whose roughness is 4 per unit of t."""
    smoother = Smoother(X, counts)
    square = np.linalg.lstsq(smoother.basis(GRID), GRID**2)[0]
    scale = ((smoother.roughness @ square) ** 2).sum() / (4 * np.ptp(X))
    return make_smoothing_spline(X, y, counts, penalty * scale)


def test_a_rising_spline_is_scipys_smoothing_spline():
    y, counts = np.array([0, 9, 14, 31, 48, 70, 79, 92.0]), np.tile([2.0, 3.0], 4)
    ours = MonotoneSpline(X, counts, GRID).fit(y, 2.0)
    np.testing.assert_allclose(ours, scipy_spline(y, counts, 2.0)(GRID), atol=1e-8)


def test_the_penalty_minimises_gcv_over_all_replicates():
    counts = np.full(8, 3.0)
    readings = 100 / (1 + 10 ** (-1 - X)) + np.random.default_rng(0).normal(0, 8, (3, 8))
    means = readings.mean(axis=0)

    def gcv(penalty):
        hat = np.array([scipy_spline(unit, counts, penalty)(X) for unit in np.eye(8)]).T
        return ((readings - hat @ means) ** 2).sum() / (24 - np.trace(hat)) ** 2

    chosen = MonotoneSpline(X, counts, GRID).penalty(means, ((readings - means) ** 2).sum())
    assert PENALTIES[-1] < chosen == min(PENALTIES, key=gcv) < PENALTIES[0]


def test_a_spline_through_falling_readings_is_the_best_that_never_falls():
    y, counts = np.array([-5, 30, 5, 40, 90, 60, 95, 70.0]), np.ones(8)
    smoother, ours = Smoother(X, counts), MonotoneSpline(X, counts, GRID).fit(y, 0.01)

    def loss(c):
        return ((smoother.design @ c - y) ** 2).sum() + 0.01 * ((smoother.roughness @ c) ** 2).sum()

    rising = {"type": "ineq", "fun": np.diff}
    peer = minimize(loss, np.linspace(0, 90, 10), constraints=rising, tol=1e-12)
    np.testing.assert_allclose(ours, smoother.basis(GRID) @ peer.x, atol=1e-3)
    assert np.diff(ours).min() > -1e-9
