"""Each likelihood against a slow sum over explicit true points."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

import jaxortho as jo
from jaxortho._curve import Explicit
from jaxortho._engine import numerics
from jaxortho._form import Frame, UserFunction
from jaxortho._line import Line
from jaxortho._quadrature import Quadrature
from jaxortho._rows import Rows

ROWS = 6


def setting(form, limits=False):
    rng, width, noisy = np.random.default_rng(0), form.p + 1, len(form.noisy)
    roots = rng.normal(size=(ROWS, width, width)) * 0.15 + 0.4 * np.eye(width)
    roots[:, list(form.exact)] = 0
    shape = (form.components, noisy) if form.components > 1 else (noisy,)
    values = {"beta": rng.normal(size=form.p), "height": 0.3, "sigma": 0.7 * bool(form.scatter)}
    values |= {"outlier_fraction": 0.2, "outlier_sigma": 1.5, "x_weight": rng.normal(size=max(form.components - 1, 0))}
    values |= {"x_mean": rng.normal(size=shape), "x_sd": rng.uniform(0.6, 1.2, shape)}
    values |= {"x_mixing": 0.5 * rng.normal(size=(*shape[:-1], noisy * (noisy - 1) // 2))}
    values |= {"x_trend": rng.normal(size=(noisy, len(form.exact)))}
    metric = np.append([form.scatter == "orthogonal" and j in form.noisy for j in range(form.p)], 1.0)
    return values, rng.normal(size=(ROWS, width)), roots @ roots.mT, np.resize([-1.0, 0, 1], ROWS) * limits, metric


def fast(form, values, z, errors, limit, metric):
    cross = {(i, j): errors[:, i, j] for j in range(form.p + 1) for i in range(j)}
    rows = Rows(z.T, errors.diagonal(axis1=1, axis2=2).T, cross, np.ones(ROWS), limit if limit.any() else None)
    with numerics():
        return np.asarray(jax.jit(form.log_likelihood)(values, rows, Frame(0 * metric, 1 + 0 * metric, metric)))


def gaussians(form, values):
    size, count = len(form.noisy), form.components
    shares = np.exp(np.append(values["x_weight"], 0.0))
    for share, mean, sd, mixing in zip(
        shares / shares.sum(), *(values[k].reshape(count, -1) for k in ("x_mean", "x_sd", "x_mixing"))
    ):
        root = np.eye(size)
        root[np.tril_indices(size, -1)] = mixing
        root *= (sd / np.linalg.norm(root, axis=1))[:, None]
        yield share, mean, root @ root.T


def slow(form, surface, values, z, errors, limit, metric):
    noisy, found = list(form.noisy), []
    axis, step = np.linspace(-9, 9, 4001 if len(noisy) == 1 else 241, retstep=True)
    nodes = np.stack(np.meshgrid(*[axis] * len(noisy)), -1).reshape(-1, len(noisy))
    for row, error, side in zip(z, errors, limit):
        true = np.tile(row[:-1], (len(nodes), 1))
        true[:, noisy] = nodes
        population = np.sqrt(1 + np.square(values["beta"] * metric[:-1]).sum())
        if form.components:
            centred = nodes - values["x_trend"] @ row[list(form.exact)]
            population = sum(
                w * multivariate_normal.pdf(centred, mean, cov) for w, mean, cov in gaussians(form, values)
            )
        scatter = np.diag(metric**2)
        noise = values["sigma"] ** 2 * error if form.scatter == "errors" else error + values["sigma"] ** 2 * scatter
        kinds = [(0.8, noise), (0.2, noise + 1.5**2 * scatter)] if form.outliers else [(1.0, noise)]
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
    form = Line(p=p, q=1, noisy=noisy, scatter=scatter, components=components, outliers=outliers)
    arguments = setting(form, limits)
    values, expected = arguments[0], fast(form, *arguments)
    assert_allclose(expected, slow(form, lambda x: x @ values["beta"] + 0.3, *arguments), atol=1e-6)
    assert not np.allclose(expected, slow(form, lambda x: 1.01 * x @ values["beta"] + 0.3, *arguments), atol=1e-6)


def test_wide_line_equals_one_dense_gaussian():
    form = Line(p=7, q=1, noisy=tuple(range(7)), scatter="vertical", components=1)
    values, z, errors, _, metric = arguments = setting(form)
    ((_, mean, cov),), onto = gaussians(form, values), np.vstack([np.eye(7), values["beta"]])
    dense = [
        multivariate_normal.logpdf(
            row, onto @ mean + 0.3 * metric, onto @ cov @ onto.T + error + 0.49 * np.diag(metric)
        )
        for row, error in zip(z, errors)
    ]
    assert_allclose(fast(form, *arguments), dense, rtol=1e-10)


@pytest.mark.parametrize(("components", "outliers", "limits"), [(1, False, False), (2, True, True)])
def test_curve_with_two_places_for_a_row(components, outliers, limits):
    function = UserFunction(lambda x, b: 3 * x * x - 2, ("beta",), False, True, True, "parabola", "")
    form = Explicit(
        p=1, q=1, noisy=(0,), scatter="vertical", components=components, outliers=outliers, function=function
    )
    arguments = setting(form, limits)
    expected = slow(form, lambda x: 3 * x[:, 0] ** 2 - 2, *arguments)
    assert_allclose(fast(replace(form, quadrature=Quadrature(0, 256)), *arguments), expected, atol=1e-5)
    assert_allclose(fast(replace(form, quadrature=Quadrature(2, 16)), *arguments), expected, atol=0.03)


def saddle(x, *_):
    return x[0] * x[1] + 0.3 * x[0] ** 2 - x[-1]


@pytest.mark.parametrize(("p", "noisy", "rule"), [(2, (0, 1), Quadrature(1, 12)), (3, (0, 2), Quadrature(0, 48))])
def test_curve_with_several_noisy_predictors(p, noisy, rule):
    function = UserFunction(saddle, ("beta",), False, False, True, "saddle", "")
    form = Explicit(p=p, q=1, noisy=noisy, scatter="vertical", components=1, function=function, quadrature=rule)
    arguments = setting(form)
    found = fast(form, *arguments)
    assert_allclose(found, slow(form, lambda x: saddle(x.T), *arguments), atol=1e-3)
    assert not np.allclose(found, slow(form, lambda x: 1.02 * saddle(x.T), *arguments), atol=1e-3)


@pytest.mark.parametrize(("noisy", "rule"), [(3, Quadrature(1, 3)), (5, Quadrature(1, 1))])
def test_a_flat_curve_in_many_noisy_predictors_is_a_plane(noisy, rule):
    function = UserFunction(lambda x, b: x @ b + 0.3, ("beta",), False, False, True, "plane", "")
    options = {"p": noisy, "q": 1, "noisy": tuple(range(noisy)), "scatter": "vertical", "components": 1}
    arguments = setting(Line(**options))
    curve = Explicit(**options, function=function, quadrature=rule)
    assert_allclose(fast(curve, *arguments), fast(Line(**options), *arguments), atol=1e-8)


def test_curve_whose_domain_ends_among_the_rows():
    edge = 0.00225  # midway between two of the plain sum's nodes
    function = UserFunction(lambda x, b: 2 * (x - edge) ** 0.6, ("beta",), False, True, True, "power", "")
    form = Explicit(p=1, q=1, noisy=(0,), scatter="vertical", components=1, function=function)
    values, z, *others = setting(form)
    arguments = values, abs(z) - [0.3, 0], *others
    expected = slow(form, lambda x: np.where(x[:, 0] > edge, 2 * abs(x[:, 0] - edge) ** 0.6, 1e3), *arguments)
    assert_allclose(fast(replace(form, quadrature=Quadrature(0, 64)), *arguments), expected, atol=2e-3)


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
