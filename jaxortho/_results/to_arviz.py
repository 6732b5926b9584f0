"""A fit as ArviZ data, on ArviZ 0.x and 1.x."""

import math
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows, covariance_matrices, pick
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.row_likelihood import log_likelihood_given_x
from jaxortho._model.slots import with_slots_for
from jaxortho._parameters.shapes import Values, unflatten
from jaxortho._readings.axes import LN_10, axis_of
from jaxortho._results.drawn_noise import noise_shares, with_noise
from jaxortho._results.draws import fitted_of, require_scatter
from jaxortho._results.fit import Fit
from jaxortho._results.given_x import GivenX, population_of
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import Array, Floats, ParameterDraws
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require, require_count

_DEFAULT_ROWS = 5000  # the same for every fit, so that any two can be compared
_BLURRED = 1e8  # a variance of y, in its own, that leaves a likelihood nothing of y


def to_arviz(
    fit: Fit, *, log_likelihood: bool = False, data: Dataset | None = None, rows: Any = None, draws: int | None = None
) -> Any:
    """The posterior and the sampler's statistics, as an `InferenceData` (ArviZ 0.x) or a `DataTree` (1.x).

    Args:
        log_likelihood: add each row's log density of y given its measured x, for `az.loo` and `az.compare`.
        rows: which rows, or how many; by default at most 5,000, evenly spaced.
        draws: how many from each chain; all by default.
    """
    import arviz as az
    import xarray

    fitted = fitted_of(fit)
    require(fit.draws is not None, f"{fit.rule.name} gives no draws. Use NUTS, Laplace or Grid.")
    require(log_likelihood or (rows is None and data is None), "rows and data are for log_likelihood=True.")
    require_count("draws", 1 if draws is None else draws)
    values = fitted.values[:, :draws]
    estimated = {name.split("[")[0] for name in fit.names}
    posterior = {name: own for name, own in unflatten(fitted.shapes, values).items() if name in estimated}
    named = {"coords": {"predictor": list(fit.layout.names[:-1])}, "dims": {"beta": ["predictor"]}}
    named = named if fit.model.has_slopes else {"coords": {}, "dims": {}}
    for name, keys in fit.layout.shared_keys:
        named["coords"][f"{name}_group"], named["dims"][name] = list(keys), [f"{name}_group"]
    groups = {"posterior": az.dict_to_dataset(posterior, **named)}
    if fit.stats:
        kinds = {"diverging": bool, "n_steps": int}
        stats = {name: own[:, :draws].astype(kinds.get(name, float)) for name, own in fit.stats.items()}
        groups["sample_stats"] = az.dict_to_dataset(stats)
    if log_likelihood:
        require_scatter(fit, "A log-likelihood")
        # Leaving one out reweights the posterior itself, which calibration has changed.
        flat = (values if fitted.uncalibrated is None else fitted.uncalibrated[:, :draws]).reshape(-1, values.shape[-1])
        with numerics():
            selection = Selection(fit, data, rows, _DEFAULT_ROWS)
            require(not selection.data.row_cov, "With row_cov the rows are not independent, so none can be left out.")
            observed = Selection(fit, data, selection.index, np.inf, as_given=True).collect(
                lambda block: block.z[0, -1]
            )
            pointwise = _pointwise(selection, flat) + _of_logarithm(selection)
        counted = np.isfinite(observed)
        coords = {"row": selection.index[counted]}
        pointwise = pointwise[:, counted].reshape(*values.shape[:2], -1)
        groups["log_likelihood"] = az.dict_to_dataset({"y": pointwise}, coords=coords, dims={"y": ["row"]})
        groups["observed_data"] = xarray.Dataset({"y": ("row", observed[counted])}, coords)
    tree = xarray.DataTree.from_dict(groups)
    return az.from_datatree(tree) if hasattr(az, "from_datatree") else tree


def _joint(likelihood: Likelihood, values: Values, rows: Rows, frame: Frame) -> Floats:
    measured = 1.0 if rows.limit is None else rows.limit == 0
    units = jnp.log(frame.spread[likelihood.p :]).sum()
    return rows.weight * (likelihood.log_likelihood(values, rows, frame) - measured * units)


def _given_x(likelihood: Likelihood, values: Values, rows: Rows, frame: Frame) -> Array:
    """Divides out the density of x, which depends on the slope where true points are uniform along the surface."""
    blurred = rows._replace(var=jnp.asarray(rows.var).at[likelihood.p :].add(_BLURRED), limit=None)
    of_x = likelihood.log_likelihood(values, blurred, frame) + 0.5 * likelihood.q * math.log(2 * math.pi * _BLURRED)
    return _joint(likelihood, values, rows, frame) - rows.weight * of_x


def _of_readings(surface: Surface, values: Values, rows: Rows, frame: Frame) -> Array:
    in_pieces = any(own.column == surface.p for own in surface.readings.pieces)
    measured = 1.0 if rows.limit is None or in_pieces else rows.limit == 0
    units = jnp.log(frame.spread[surface.p :]).sum()
    return rows.weight * (log_likelihood_given_x(surface, values, rows, frame) - measured * units)


def _of_logarithm(selection: Selection) -> Floats:
    """What makes a density of log10(y) one of y, so that fits with and without logarithms can be compared."""
    axis, surface = axis_of(selection.fit.axes, -1), selection.fitted.surface

    def of_block(rows: Rows) -> Floats:
        as_given = surface.p in [own.column for own in with_slots_for(surface, rows).readings.pieces]
        exact = as_given and not any(surface.p in pair for pair in rows.cross) and surface.p in rows.detail.modelled
        measured = 1.0 if rows.limit is None else rows.limit[0] == 0
        return -rows.weight[0] * measured * np.log(LN_10 * axis.restore(rows.z[0, -1])) * (not exact)

    return selection.collect(of_block) if axis.logged else np.zeros(1)


def _pointwise(selection: Selection, draws: ParameterDraws) -> Floats:
    """Conditional on the measured x, so that fits with different populations can be compared."""
    fitted = selection.fitted
    likelihood, integrated = fitted.likelihood, fitted.likelihood.population.integrated
    if not likelihood.readings.plain:
        return selection.for_draws(_of_readings, draws)
    if not (likelihood.population.components or integrated):
        along_surface = likelihood.noise.scatter == "orthogonal" and likelihood.noisy and likelihood.q
        return selection.for_draws(_given_x if along_surface else _joint, draws)
    population, log_shares = population_of(fitted, draws), np.log(noise_shares(fitted, draws))

    def of_few(rows: Rows) -> Floats:
        def given(component: int) -> GivenX:
            noise = with_noise(fitted, draws, covariance_matrices(rows), np.array([[component]]))
            return GivenX(fitted, draws, population, rows.z[0, : likelihood.p].T, noise)

        if integrated:
            mean, cov = given(0).one_gaussian(np.random.default_rng(0))
            variance = cov[..., 0, 0]
            squares = np.square(rows.z[0, -1] - mean[..., 0]) / variance
            return rows.weight * (-0.5 * (squares + np.log(2 * math.pi * variance)) - np.log(fitted.frame.spread[-1]))
        of_x = reduce(
            np.logaddexp, (own[:, None] + given(component).log_density for component, own in enumerate(log_shares))
        )
        return rows.weight * (0.5 * len(likelihood.noisy) * math.log(2 * math.pi) - of_x)

    def of_block(block: Rows) -> Floats:
        block, pieces = (fitted.frame.standardise(block), np.array_split(np.arange(block.size), -(-block.size // 128)))
        return np.concatenate([of_few(pick(block, piece[None])) for piece in pieces], -1)

    return selection.collect(of_block) + (0.0 if integrated else selection.for_draws(_joint, draws))
