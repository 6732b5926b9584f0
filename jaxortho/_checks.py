"""Checks of a fit against its own rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array
from jaxortho._dataset import Dataset
from jaxortho._engine import numerics
from jaxortho._errors import require, require_count
from jaxortho._fit import Fit, Fitted
from jaxortho._form import Constants, Form, Frame
from jaxortho._parameters import StatedPrior
from jaxortho._posterior import (
    DEFAULT_PAIRS,
    MAX_PAIRS,
    Selection,
    by_name,
    central,
    locate_rows,
    parameter_draws,
    require_scatter,
    surface_at,
    surface_of,
)
from jaxortho._predictive import matrix_root, with_scatter
from jaxortho._priors import Foreign
from jaxortho._rows import Rows, covariance_matrices
from jaxortho._rules import MLE, LeastSquares
from jaxortho._space import Values


class TruePoints(NamedTuple):
    x: np.ndarray
    y: np.ndarray | None
    outlier_probability: np.ndarray
    rows: np.ndarray  # which rows of the data these are


def true_points(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int | None = None) -> TruePoints:
    """Each row's estimated true position on the surface, and its probability of being an outlier.

    Least squares gives the adjusted points. A Bayesian fit averages over `draws` of its parameters.
    """
    fitted, layout = surface_of(fit, "true_points"), fit.layout
    with numerics():
        selection = Selection(fit, data, rows, DEFAULT_PAIRS)
        count = (
            int(np.clip(DEFAULT_PAIRS // (len(selection.index) * fitted.form.width), 1, 200))
            if draws is None
            else draws
        )
        point = fitted.value_cov is not None
        require(draws is None or not point, "A point rule has no draws to average over.")
        parameters = central(fitted)[None] if point or count == 1 else parameter_draws(fit, count)

        def compute(block: Rows) -> Array:
            if fit.diagnostics.get("exact") and data is None:
                return np.pad(block.z[0], ((0, 1), (0, 0)))
            points, outlier = locate_rows(fit, parameters, block)
            return np.concatenate([points[0], outlier])

        found = selection.collect(compute)
    x, y = found[: layout.p].T, found[layout.p : -1].T
    y = None if not layout.q else y[:, 0] if layout.scalar_y else y
    return TruePoints(x[:, 0] if layout.scalar_x else x, y, found[-1], selection.index)


class Distances(NamedTuple):
    """Arrays of shape (draws, rows), positive above the surface. A row that is a limit has NaN."""

    raw: np.ndarray  # orthogonal, in the units of the model's `scale`
    standardised: np.ndarray  # in units of the row's errors and scatter: standard normal if the model holds
    rows: np.ndarray


def _distances(form: Form, values: Values, rows: Rows, frame: Frame) -> Array:
    def signed(form: Form, rows: Rows) -> Array:
        residuals, squares = form.residuals(values, rows, frame, form.foot(values, rows, frame))
        return jnp.sign(residuals[0]) * jnp.sqrt(squares)

    metric = frame.metric if form.scatter == "orthogonal" else 1 / frame.spread
    euclidean = rows._replace(var=jnp.square(metric / metric.max())[:, None], cross={})
    raw = signed(replace(form, noisy=tuple(range(form.p))), euclidean) / metric.max()
    both = jnp.stack([raw, signed(form, form.scattered(values, rows, frame)[0][1])])
    return both if rows.limit is None else jnp.where(rows.limit == 0, both, jnp.nan)


def distances(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int | None = None) -> Distances:
    """The rows' signed distances from the surface, for each of `draws` draws (100 by default).

    A point rule gives one row of distances, at its optimum, unless `draws` asks for more.
    """
    fitted = surface_of(fit, "distances")
    with numerics():
        at_optimum = draws is None and fitted.value_cov is not None
        parameters = central(fitted)[None] if at_optimum else parameter_draws(fit, 100 if draws is None else draws)
        selection = Selection(fit, data, rows, DEFAULT_PAIRS // 2 // len(parameters))
        found = selection.for_draws(_distances, parameters)
    return Distances(found[:, 0], found[:, 1], selection.index)


class Normality(NamedTuple):
    p_values: np.ndarray  # one for each draw
    passed: bool
    verdict: str

    def __repr__(self) -> str:
        return self.verdict


def normality(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int = 100) -> Normality:
    """`scipy.stats.normaltest` on each draw's standardised distances. It passes if the median p exceeds 0.01.

    Limits, and rows that a robust fit takes for outliers, are left out.
    """
    import scipy.stats

    require(surface_of(fit, "normality").form.q <= 1, "With several responses a distance has no sign to test.")
    require_scatter(fit, "normality")
    _, standardised, index = distances(fit, data=data, rows=rows, draws=draws)
    usable = np.isfinite(standardised).all(0)
    if fit.model.outliers:
        usable &= true_points(fit, data=data, rows=index).outlier_probability < 0.5
    require(usable.sum() >= 8, f"The test needs 8 rows with a distance; there are {usable.sum()}.")
    standardised = standardised[:, usable]
    p_values = scipy.stats.normaltest(standardised, axis=1).pvalue
    median = float(np.median(p_values))
    heavy = scipy.stats.kurtosis(standardised[0]) > 0 and not fit.model.outliers
    advice = "Their tails are heavy: try outliers=True." if heavy else "Check the model's shape and the errors."
    found = f"(median p = {median:.2g} over {len(p_values)} draws of {usable.sum():,} rows)."
    verdict = (
        f"The distances look normal {found}" if median > 0.01 else f"The distances are not normal {found} {advice}"
    )
    return Normality(p_values, median > 0.01, verdict)


class PriorPredictive(NamedTuple):
    y: np.ndarray  # (draws, rows): what the priors imply at the observed x
    observed: np.ndarray
    parameters: dict[str, np.ndarray]
    rows: np.ndarray


def prior_predictive(
    fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int = 200, seed: int = 0
) -> PriorPredictive:
    """The y that the priors alone imply at the observed x, beside the observed y."""
    fitted, p = surface_of(fit, "prior_predictive", explicit=True), fit.layout.p
    require(not isinstance(fit.rule, LeastSquares | MLE), f"{type(fit.rule).__name__} uses no priors.")
    require_count("draws", draws)
    centre, spread, _ = fitted.frame
    with numerics():
        selection = Selection(fit, data, rows, min(5000, DEFAULT_PAIRS // draws // len(centre) ** 2 + 1))
        require(
            draws * len(selection.index) <= MAX_PAIRS // 10, f"draws x rows is past the limit of {MAX_PAIRS // 10:.0e}."
        )
        parameters = _from_priors(fitted, draws, seed)

        def compute(block: Rows) -> Array:
            rng, own = np.random.default_rng([seed, block.size]), fitted.frame.standardise(block)
            outlier = rng.random((draws, block.size)) < np.reshape(
                by_name(fitted, parameters).get("outlier_fraction", 0.0), (-1, 1)
            )
            root = matrix_root(with_scatter(fitted, parameters, covariance_matrices(own), outlier))
            noise = (root @ rng.standard_normal((draws, block.size, len(centre), 1)))[..., 0]
            y = surface_at(fitted, parameters, own.z[0, :p].T - noise[..., :p]) + noise[..., p:]
            return np.concatenate([block.z[:, p:], (centre[p:] + spread[p:] * y).mT])

        found = selection.collect(compute).mT
    found = found[..., 0] if fit.layout.q == 1 else found
    values = {name: by_name(fitted, parameters)[name] for name, _ in fit.catalogue.shapes}
    return PriorPredictive(found[1:], found[0], values, selection.index)


def _from_priors(fitted: Fitted, count: int, seed: int) -> Array:
    """(draws, parameters), with fixed parameters at their values."""
    values = {name: np.repeat(own[None], count, 0) for name, own in by_name(fitted, central(fitted)).items()}
    rng, drawn = np.random.default_rng(seed), {stated.name for stated in fitted.priors}
    for stated, key in zip(fitted.priors, jax.random.split(jax.random.key(seed), len(fitted.priors))):
        own = values.setdefault(stated.name, np.empty((count, *stated.shape))).reshape(count, -1)
        if stated.prior is None:
            normal = rng.standard_normal((count, own.shape[1] + 1))
            own[:] = normal[:, 1:] / (np.linalg.norm(normal, axis=1, keepdims=True) + abs(normal[:, :1]))
        else:
            own[:, slice(None) if stated.element is None else [stated.element]] = _within_bounds(stated, key, count)
    if "height" not in drawn and "offset" not in drawn and "height" in fitted.form.hidden:
        del values["height"]
    constants = Constants(None, fitted.frame, None, {"basis": np.eye(len(fitted.form.noisy) + 1)})
    values = jax.vmap(lambda own: fitted.form.resolve(own, constants))(values)
    return np.concatenate([np.reshape(values[name], (count, -1)) for name, _ in fitted.shapes], 1)


def _within_bounds(stated: StatedPrior, key: Array, count: int) -> Array:
    prior = stated.prior.prior if isinstance(stated.prior, Foreign) else stated.prior
    require(hasattr(prior, "sample"), f"The prior of {stated.name!r} has no sample method, or was not saved.")
    width = 1 if stated.element is not None else int(np.prod(stated.shape))
    drawn = np.asarray(prior.sample(key, (100 * count * width,)), float).reshape(-1, width)
    drawn = drawn[((drawn >= stated.lower) & (drawn <= stated.upper)).all(1)]
    if len(drawn) >= count or not np.isfinite(stated.upper - stated.lower):
        require(len(drawn), f"The prior of {stated.name!r} has almost no mass within its bounds.")
        return np.resize(drawn, (count, width))
    # Bounds far narrower than the prior: weigh even draws between them.
    even = np.asarray(jax.random.uniform(key, (100 * count,), minval=stated.lower, maxval=stated.upper))
    return even[np.asarray(jax.random.categorical(key, prior.log_prob(even), shape=(count, width)))]
