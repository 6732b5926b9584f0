"""Each way of measuring against a slow sum over explicit true points, written from its definition."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.stats import chi2, multivariate_normal, norm

import jaxortho as jo
from jaxortho._api import _single_job
from jaxortho._model.orthant import log_orthant
from jaxortho._model.row_likelihood import locate_true_points, row_log_likelihood
from jaxortho._pipeline.posing import pose
from jaxortho._readings import asymmetric
from jaxortho._runtime.engine import numerics

ROWS = 12
RNG = np.random.default_rng(0)
TRUE = RNG.normal(size=ROWS)
X, Y = TRUE + 0.3 * RNG.normal(size=ROWS), 0.8 * TRUE + 0.5 * RNG.normal(size=ROWS)
SX, SY = RNG.uniform(0.2, 0.4, (2, ROWS))
PLAIN = {"x": X, "y": Y, "x_err": SX, "y_err": SY}
X_SIDES, Y_SIDES, GROUP = np.resize([-1.0, 0, 0, 1], ROWS), np.resize([-1.0, 0, 1], ROWS), np.arange(ROWS) % 3
FLUXES = {"x": 10 ** (0.5 * TRUE) + 1.5 * (X - TRUE), "y": 10 ** (0.5 * Y) - 0.3, "x_err": 1.5 * SX, "y_err": SY}
GRID = np.linspace(-7, 7, 1401)


def bent(x, b):
    return b[0] * x + b[1] + 0.15 * x * x


def posed(model, **data):
    """The likelihood of each row and the true points, as functions of parameters; and two sets of those."""
    x, y = data.pop("x"), data.pop("y", None)
    with numerics():
        ((_, problem, *_),) = pose(_single_job(x, y, model, jo.NUTS(calibrate=False), 0, None, data))
    (constants, rows), posterior = (
        jax.tree.map(lambda own: own[0], (problem.constants, problem.sample)),
        problem.posterior,
    )

    @jax.jit
    def evaluate(position):
        values = posterior.values(position, constants)
        each = row_log_likelihood(posterior.likelihood, values, rows, constants.frame)
        return {name: values[name] for name, _ in posterior.shapes}, each[:ROWS]

    def true_x(position):
        values = posterior.values(position, constants)
        return constants.frame.restore(locate_true_points(posterior.surface, values, rows, constants.frame)[0])[
            0, :ROWS
        ]

    def in_numerics(function):
        def call(position):
            with numerics():
                return jax.device_get(function(position))

        return call

    positions = 0.15 * np.random.default_rng(1).normal(size=(2, posterior.parameter_map.size))
    return in_numerics(evaluate), in_numerics(jax.jit(true_x)), positions


def of_reading(data, axis, row, true, side=None, at=None, width=0.0):
    """The likelihood of `true` values, which are in the units given and hold the shared errors."""
    reading, error = data[axis][row] if at is None else at, data[f"{axis}_err"]
    side = data.get(f"{axis}_limit", 0 * X)[row] if side is None else side
    if np.isnan(reading):
        return np.ones_like(true)
    weights, means, variances = np.ones(1), np.zeros(1), np.zeros(1)
    if isinstance(error, jo.Asymmetric):
        weights, means, variances = asymmetric.three_gaussians(error.minus[row], error.plus[row])
    else:
        variances += error[row] ** 2
    scores = (true - reading - means[:, None]) / np.sqrt(variances + width**2)[:, None]
    return weights @ (norm.cdf(side * scores) if side else norm.pdf(scores) / np.sqrt(variances)[:, None])


def slowly(data, model, values):
    """Each row's log-likelihood and its mean true x, over a grid of true x and scattered y."""
    shares = np.exp(np.append(values.get("x_weight", []), 0.0))
    population = shares / shares.sum() @ norm.pdf(GRID, values["x_mean"].reshape(-1, 1), values["x_sd"].reshape(-1, 1))
    surface = values["beta"][0] * GRID + values["intercept"] if model.has_slopes else bent(GRID, values["beta"])
    share, wide = values.get("outlier_fraction", 0.0), np.hypot(values["sigma"], values.get("outlier_sigma", 0.0))
    y_grid = GRID * (0.3 if getattr(model, "log", False) else 2.5)
    prior = population[:, None] * sum(
        own * norm.pdf(y_grid, surface[:, None], sd) for own, sd in ((1 - share, values["sigma"]), (share, wide))
    )
    found = []
    for row in range(ROWS):
        true = {axis: 10**own if getattr(model, "log", False) else own for axis, own in zip("xy", (GRID, y_grid))}
        for name, term in data.get("shared", {}).items():
            normal = values[name] if term.by is None else values[name][term.by[row]]
            for axis in "xy":
                true[axis] = true[axis] + normal * getattr(term, axis) * (true[axis] if term.relative else 1)
        kept = {axis: np.ones_like(GRID) for axis in "xy"}
        for cut in data.get("selection", ()):
            kept[cut.on] = of_reading(data, cut.on, row, true[cut.on], cut.side, cut.value, cut.width)
        along_x = of_reading(data, "x", row, true["x"]) * (prior @ of_reading(data, "y", row, true["y"]))
        found.append([np.log(along_x.sum() / (kept["x"] @ prior @ kept["y"])), GRID @ along_x / along_x.sum()])
    return np.transpose(found)


LINE, MIXTURE, CURVE = (
    jo.Linear(population="gaussian"),
    jo.Linear(population=2),
    jo.Curve(bent, [0.8, 0], population="gaussian"),
)
LOGS = jo.Linear(population="gaussian", log=True)
LOPSIDED = {"x_err": jo.Asymmetric(2 * SX, SX), "y_err": jo.Asymmetric(SY / 2, 1.5 * SY)}
SHARED = {"gain": jo.Shared(x=0.1, y=-0.2, relative=True), "offset": jo.Shared(x=0.2, y=0.3, by=GROUP)}
LIMITS, BLANKS = {"x_limit": X_SIDES, "y_limit": Y_SIDES}, {"x": np.where(GROUP == 0, np.nan, X), "missing": "model"}
CUTS = [jo.Above(Y.min() + 0.3, 0.4), jo.Below(X.max(), on="x")]
CASES = {  # the model, the data, and the tolerance of a change in a row's log-likelihood
    "asymmetric": (MIXTURE, PLAIN | LOPSIDED, 1e-6),
    "shared": (LINE, PLAIN | {"shared": SHARED, "y_limit": Y_SIDES}, 1e-6),
    "limits on both, with outliers": (jo.Linear(population="gaussian", outliers=True), PLAIN | LIMITS, 1e-3),
    "blanks": (MIXTURE, PLAIN | BLANKS, 1e-4),
    "two cuts": (LINE, PLAIN | {"selection": CUTS}, 1e-4),
    "a cut in x": (MIXTURE, PLAIN | {"selection": CUTS[1:]}, 1e-6),
    "logs": (LOGS, FLUXES, 0.01),
    "positive fluxes": (LOGS, FLUXES | {"y": abs(FLUXES["y"]), "selection": [jo.Above(0)]}, 0.01),
    "flux-limited": (
        LOGS,
        FLUXES
        # The rows lie near a line. Far in their tails, a logarithm's pieces are lenient.
        | {"x": 10 ** (0.5 * Y + 0.1 * TRUE), "x_limit": -1.0 * (GROUP == 0)}
        | {"y": FLUXES["y"] + 1, "y_err": jo.Asymmetric(SY / 4, SY / 2)}
        | {"selection": [jo.Above(0.8)], "shared": {"zero": jo.Shared(y=0.1, relative=True)}},
        0.025,  # the pieces of x, of y and of the cut each have their error
    ),
    "curve, asymmetric and shared": (CURVE, PLAIN | LOPSIDED | {"shared": SHARED}, 0.005),
    "curve, limits": (CURVE, PLAIN | LIMITS, 0.005),
    "curve, blanks and a cut": (CURVE, PLAIN | BLANKS | {"selection": CUTS[:1]}, 0.005),
}


@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_true_points(name):
    model, data, tolerance = CASES[name]
    evaluate, true_x, positions = posed(model, **data)
    (here, fast), (there, moved) = map(evaluate, positions)
    (slow, mean_x), (slow_moved, _) = slowly(data, model, here), slowly(data, model, there)
    assert_allclose(fast - moved, slow - slow_moved, atol=tolerance, rtol=0)
    assert_allclose(true_x(positions[0]), mean_x, atol=3 * tolerance, rtol=0)
    # The check is sharp enough to see the feature left out.
    plain = {key: own for key, own in (FLUXES if model is LOGS else PLAIN).items() if "err" not in key}
    plain |= {"x_err": SX / (3 if model is LOGS else 1), "y_err": SY}
    assert abs(slowly(plain, model, here)[0] - slowly(plain, model, there)[0] - (fast - moved)).max() > 3 * tolerance


def test_replicates_are_readings_with_one_fitted_error():
    repeats = np.random.default_rng(2).normal(np.stack([X, Y])[..., None], 0.4, (2, ROWS, 3))
    repeats[0, :4, 1:], repeats[1, ::2, 2] = np.nan, np.nan
    evaluate, _, positions = posed(LINE, x=jo.replicates(*repeats))

    def slow(values):
        of_x, of_y = (
            np.nansum(norm.logpdf(own[..., None], GRID, values[f"{axis}_err"]), 1) for axis, own in zip("xy", repeats)
        )
        prior = norm.pdf(GRID, values["beta"] * GRID[:, None] + values["intercept"], values["sigma"])
        return np.log(
            (np.exp(of_x) * norm.pdf(GRID, values["x_mean"], values["x_sd"]) * (np.exp(of_y) @ prior.T)).sum(1)
        )

    (here, fast), (there, moved) = map(evaluate, positions)
    assert_allclose(fast - moved, slow(here) - slow(there), atol=1e-6)


def test_an_estimated_variance_becomes_its_mean_given_the_pool():
    from jaxortho._readings.pool import pool_of

    rng, dof = np.random.default_rng(0), np.full((1, 4000), 3.0)
    given = rng.lognormal(-2, 0.8, dof.shape) * rng.chisquare(dof) / dof
    pool = pool_of(rng.normal(size=dof.shape), given, dof, np.ones(dof.shape), False)
    assert_allclose([pool.trend.level[0], pool.spread[0], pool.factor[0]], [-2, 0.64, 1], atol=0.1)
    true = np.exp(pool.trend.level + pool.spread**0.5 * GRID)
    weight = norm.pdf(GRID) * chi2.pdf(3 * given[0, :50, None] / true, 3) / true
    assert_allclose(pool.shrunk(0 * dof, given, dof)[0, :50], pool.factor * (weight @ true) / weight.sum(1), rtol=0.01)


@pytest.mark.parametrize("keys", [("y",), ("x",), ("x", "y"), ("x", "y", "xy")])
def test_row_cov_is_one_gaussian_over_all_readings(keys):
    root = np.random.default_rng(3).normal(size=(2 * ROWS, 5)) * 0.2  # so the matrices are singular
    parts = dict(zip("xy", (slice(ROWS), slice(ROWS, None))))
    given = {key: (root @ root.T)[parts[key[0]], parts[key[-1]]] for key in keys}
    evaluate, _, positions = posed(LINE, **PLAIN, row_cov=given)
    blocks = [[given.get(key, np.zeros((ROWS, ROWS))) for key in row] for row in (("x", "xy"), ("xy", "y"))]
    errors = np.block([blocks[0], [blocks[1][0].T, blocks[1][1]]]) + np.diag(np.append(SX, SY) ** 2)

    def slow(values):
        (mean,), (sd,), (beta,) = values["x_mean"], values["x_sd"], values["beta"]
        true = np.outer([1, beta], [1, beta]) * sd**2 + np.diag([0, values["sigma"] ** 2])
        centre = np.repeat([mean, beta * mean + values["intercept"]], ROWS)
        return multivariate_normal.logpdf(np.append(X, Y), centre, errors + np.kron(true, np.eye(ROWS)))

    (here, fast), (there, moved) = map(evaluate, positions)
    assert_allclose(fast.sum() - moved.sum(), slow(here) - slow(there), atol=1e-7)


@given(st.floats(0.03, 30))
def test_asymmetric_bars_hold_the_central_68_percent(plus):
    weights, means, variances = asymmetric.three_gaussians(np.array(1.0), np.array(plus))
    below = norm.cdf([[-1], [0], [plus]], means, np.sqrt(variances)) @ weights
    assert_allclose(below, norm.cdf([-1, 0, 1]), atol=0.02)
    mean = weights @ means
    assert_allclose([mean, weights @ (variances + means**2)], [(plus - 1) * norm.pdf(0), (plus**2 + 1) / 2], atol=1e-9)


def test_two_limits_at_once_far_into_the_tails():
    rng = np.random.default_rng(0)
    (a, b), r = rng.normal(0, 2.5, (2, 150)), np.tanh(rng.normal(0, 1.5, 150))

    def slow(a, b, r):
        t = np.linspace(a - 12, a, 20_001)
        return np.log(integrate.trapezoid(norm.pdf(t) * norm.cdf((b - r * t) / np.sqrt(1 - r * r)), t) + 1e-300)

    with numerics():
        found = np.asarray(jax.jit(lambda a, b, r: log_orthant([a, b], [[1, r], [r, 1]]))(a, b, r))
    exact = np.array(list(map(slow, a, b, r)))
    assert_allclose(found[exact > -25], exact[exact > -25], atol=0.003)
    assert (found[exact <= -25] < -24).all() and np.isfinite(found).all()
