"""Each likelihood against a slow sum over explicit true points."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

import jaxortho as jo
from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.curve import CurveSurface
from jaxortho._model.line import LineSurface
from jaxortho._model.noise import built_in_noise
from jaxortho._model.normal_tail import log_tail
from jaxortho._model.population import population_with
from jaxortho._model.quadrature import Quadrature
from jaxortho._model.user_function import UserFunction
from jaxortho._runtime.engine import numerics

ROWS = 6


def surface_of(kind, scatter, components, outliers=False, **options):
    return kind(q=1, noise=built_in_noise(scatter, outliers), population=population_with(components), **options)


def setting(likelihood, limits=False):
    rng, width, noisy = np.random.default_rng(0), likelihood.p + 1, len(likelihood.noisy)
    roots = rng.normal(size=(ROWS, width, width)) * 0.15 + 0.4 * np.eye(width)
    roots[:, list(likelihood.noiseless)] = 0
    shape = (likelihood.population.components, noisy) if likelihood.population.components > 1 else (noisy,)
    values = {"beta": rng.normal(size=likelihood.p), "height": 0.3, "sigma": 0.7 * bool(likelihood.noise.scatter)}
    values |= {
        "outlier_fraction": 0.2,
        "outlier_sigma": 1.5,
        "x_weight": rng.normal(size=max(likelihood.population.components - 1, 0)),
    }
    values |= {"x_mean": rng.normal(size=shape), "x_sd": rng.uniform(0.6, 1.2, shape)}
    values |= {"x_mixing": 0.5 * rng.normal(size=(*shape[:-1], noisy * (noisy - 1) // 2))}
    values |= {"x_trend": rng.normal(size=(noisy, len(likelihood.noiseless)))}
    metric = np.append(
        [likelihood.noise.scatter == "orthogonal" and j in likelihood.noisy for j in range(likelihood.p)], 1.0
    )
    return values, rng.normal(size=(ROWS, width)), roots @ roots.mT, np.resize([-1.0, 0, 1], ROWS) * limits, metric


def fast(likelihood, values, z, errors, limit, metric):
    cross = {(i, j): errors[:, i, j] for j in range(likelihood.p + 1) for i in range(j)}
    rows = Rows(z.T, errors.diagonal(axis1=1, axis2=2).T, cross, np.ones(ROWS), limit if limit.any() else None)
    with numerics():
        return np.asarray(jax.jit(likelihood.log_likelihood)(values, rows, Frame(0 * metric, 1 + 0 * metric, metric)))


def gaussians(likelihood, values):
    size, count = len(likelihood.noisy), likelihood.population.components
    shares = np.exp(np.append(values["x_weight"], 0.0))
    for share, mean, sd, mixing in zip(
        shares / shares.sum(), *(values[k].reshape(count, -1) for k in ("x_mean", "x_sd", "x_mixing"))
    ):
        root = np.eye(size)
        root[np.tril_indices(size, -1)] = mixing
        root *= (sd / np.linalg.norm(root, axis=1))[:, None]
        yield share, mean, root @ root.T


def slow(likelihood, surface, values, z, errors, limit, metric):
    noisy, found = list(likelihood.noisy), []
    axis, step = np.linspace(-9, 9, 4001 if len(noisy) == 1 else 241, retstep=True)
    nodes = np.stack(np.meshgrid(*[axis] * len(noisy)), -1).reshape(-1, len(noisy))
    for row, error, side in zip(z, errors, limit):
        true = np.tile(row[:-1], (len(nodes), 1))
        true[:, noisy] = nodes
        population = np.sqrt(1 + np.square(values["beta"] * metric[:-1]).sum())
        if likelihood.population.components:
            centred = nodes - values["x_trend"] @ row[list(likelihood.noiseless)]
            population = sum(
                w * multivariate_normal.pdf(centred, mean, cov) for w, mean, cov in gaussians(likelihood, values)
            )
        scatter = np.diag(metric**2)
        noise = (
            values["sigma"] ** 2 * error
            if likelihood.noise.scatter == "errors"
            else error + values["sigma"] ** 2 * scatter
        )
        kinds = [(0.8, noise), (0.2, noise + 1.5**2 * scatter)] if likelihood.noise.has_outliers else [(1.0, noise)]
        total = 0.0
        for share, cov in kinds:
            xx, away = cov[np.ix_(noisy, noisy)], row[noisy] - nodes
            lean = np.linalg.solve(xx, cov[noisy, -1])
            y = norm(surface(true) + away @ lean, np.sqrt(cov[-1, -1] - cov[noisy, -1] @ lean))
            of_y = {-1: y.cdf, 0: y.pdf, 1: y.sf}[side](row[-1])
            total += share * (population * multivariate_normal.pdf(away, cov=xx) * of_y).sum() * step ** len(noisy)
        found.append(np.log(total))
    return found


@pytest.mark.parametrize(
    ("p", "noisy", "scatter", "components", "outliers", "limits"),
    [
        (1, (0,), "vertical", 0, False, False),
        (1, (0,), "orthogonal", 0, True, True),
        (1, (0,), "vertical", 1, False, False),
        (1, (0,), "errors", 1, False, True),
        (1, (0,), None, 3, False, False),
        (2, (1,), "orthogonal", 2, True, False),
        (2, (0, 1), "orthogonal", 1, False, False),
        (3, (0, 2), "vertical", 2, True, True),
    ],
)
def test_line(p, noisy, scatter, components, outliers, limits):
    likelihood = surface_of(LineSurface, p=p, noisy=noisy, scatter=scatter, components=components, outliers=outliers)
    arguments = setting(likelihood, limits)
    values, expected = arguments[0], fast(likelihood, *arguments)
    assert_allclose(expected, slow(likelihood, lambda x: x @ values["beta"] + 0.3, *arguments), atol=1e-6)
    assert not np.allclose(expected, slow(likelihood, lambda x: 1.01 * x @ values["beta"] + 0.3, *arguments), atol=1e-6)


def test_wide_line_equals_one_dense_gaussian():
    likelihood = surface_of(LineSurface, p=7, noisy=tuple(range(7)), scatter="vertical", components=1)
    values, z, errors, _, metric = arguments = setting(likelihood)
    ((_, mean, cov),), onto = gaussians(likelihood, values), np.vstack([np.eye(7), values["beta"]])
    dense = [
        multivariate_normal.logpdf(
            row, onto @ mean + 0.3 * metric, onto @ cov @ onto.T + error + 0.49 * np.diag(metric)
        )
        for row, error in zip(z, errors)
    ]
    assert_allclose(fast(likelihood, *arguments), dense, rtol=1e-10)


@pytest.mark.parametrize(("components", "outliers", "limits"), [(1, False, False), (2, True, True)])
def test_curve_with_two_places_for_a_row(components, outliers, limits):
    function = UserFunction(lambda x, b: 3 * x * x - 2, ("beta",), False, True, True, "parabola", "")
    likelihood = surface_of(
        CurveSurface, p=1, noisy=(0,), scatter="vertical", components=components, outliers=outliers, function=function
    )
    arguments = setting(likelihood, limits)
    expected = slow(likelihood, lambda x: 3 * x[:, 0] ** 2 - 2, *arguments)
    assert_allclose(fast(replace(likelihood, quadrature=Quadrature(0, 256)), *arguments), expected, atol=1e-5)
    assert_allclose(fast(replace(likelihood, quadrature=Quadrature(2, 16)), *arguments), expected, atol=0.03)


def saddle(x, *_):
    return x[0] * x[1] + 0.3 * x[0] ** 2 - x[-1]


@pytest.mark.parametrize(("p", "noisy", "rule"), [(2, (0, 1), Quadrature(1, 12)), (3, (0, 2), Quadrature(0, 48))])
def test_curve_with_several_noisy_predictors(p, noisy, rule):
    function = UserFunction(saddle, ("beta",), False, False, True, "saddle", "")
    likelihood = surface_of(
        CurveSurface, p=p, noisy=noisy, scatter="vertical", components=1, function=function, quadrature=rule
    )
    arguments = setting(likelihood)
    found = fast(likelihood, *arguments)
    assert_allclose(found, slow(likelihood, lambda x: saddle(x.T), *arguments), atol=1e-3)
    assert not np.allclose(found, slow(likelihood, lambda x: 1.02 * saddle(x.T), *arguments), atol=1e-3)


@pytest.mark.parametrize(("noisy", "rule"), [(3, Quadrature(1, 3)), (5, Quadrature(1, 1))])
def test_a_flat_curve_in_many_noisy_predictors_is_a_plane(noisy, rule):
    function = UserFunction(lambda x, b: x @ b + 0.3, ("beta",), False, False, True, "plane", "")
    options = {"p": noisy, "noisy": tuple(range(noisy)), "scatter": "vertical", "components": 1}
    arguments = setting(surface_of(LineSurface, **options))
    curve = surface_of(CurveSurface, **options, function=function, quadrature=rule)
    assert_allclose(fast(curve, *arguments), fast(surface_of(LineSurface, **options), *arguments), atol=1e-8)


def test_curve_whose_domain_ends_among_the_rows():
    edge = 0.00225  # midway between two of the plain sum's nodes
    function = UserFunction(lambda x, b: 2 * (x - edge) ** 0.6, ("beta",), False, True, True, "power", "")
    likelihood = surface_of(CurveSurface, p=1, noisy=(0,), scatter="vertical", components=1, function=function)
    values, z, *others = setting(likelihood)
    arguments = values, abs(z) - [0.3, 0], *others
    expected = slow(likelihood, lambda x: np.where(x[:, 0] > edge, 2 * abs(x[:, 0] - edge) ** 0.6, 1e3), *arguments)
    assert_allclose(fast(replace(likelihood, quadrature=Quadrature(0, 64)), *arguments), expected, atol=2e-3)


def test_log_density_is_the_plain_posterior_and_survives_transformations():
    from jaxortho._examples import plain_model
    from tests.test_posterior import X, Y, plain_density

    fn, data, start, constrain = jo.log_density(X, Y, model=plain_model())
    points = start + 0.05 * np.random.default_rng(0).normal(size=(5, len(start)))
    with jax.enable_x64(True):
        named = jax.jit(jax.vmap(constrain))(points)
        found = np.asarray(jax.jit(jax.vmap(fn, (0, None)))(points, data))
        assert np.linalg.eigvalsh(jax.jit(jax.hessian(fn))(start, data)).max() < 0
        flat = np.column_stack([named["beta"], named["intercept"], named["sigma"]]).T
    assert np.ptp(found - plain_density(1)(flat) - np.log(flat[-1])) < 1e-7
    gradient = jax.jit(jax.grad(fn))(start, data)
    assert gradient.dtype == jnp.float32 and np.isfinite(gradient).all()


def test_the_normal_tail_and_its_derivatives_are_scipys():
    scores = np.concatenate([-np.geomspace(1e3, 1e-3, 200), [0.0], np.geomspace(1e-3, 60, 200)])
    slope = np.exp(norm.logpdf(scores) - norm.logcdf(scores))
    with numerics():
        assert_allclose(log_tail(scores), norm.logcdf(scores), rtol=1e-11, atol=1e-15)
        assert_allclose(jax.vmap(jax.grad(log_tail))(scores), slope, rtol=1e-9, atol=1e-300)
        assert_allclose(jax.vmap(jax.hessian(log_tail))(scores), -slope * (scores + slope), atol=1e-4)
    assert_allclose(log_tail(jnp.asarray(scores)), norm.logcdf(scores), rtol=1e-5, atol=1e-6)
