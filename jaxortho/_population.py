"""Where true values of the noisy predictors come from: one Gaussian or a mixture of them.

Exact predictors need no population. They shift the mean of the noisy ones by a linear trend.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, diagonal, outer
from jaxortho._form import Form, Frame
from jaxortho._parameters import Parameter
from jaxortho._priors import LogNormal, Normal
from jaxortho._rows import Rows
from jaxortho._space import Values


class Mixture(NamedTuple):
    """In standardised units. A mixture has an axis of components just before the axis of rows."""

    share: Array  # (components, 1)
    mean: Array  # (noisy, components, rows)
    cov: Array  # (noisy, noisy, components, 1)


def mixture(form: Form, values: Values, z: Array, frame: Frame) -> Mixture:
    size, several = len(form.noisy), form.components > 1
    centre, spread = (_entries(array, form.noisy) for array in (frame.centre, frame.spread))
    mean, sd = ((values["x_mean"] - centre) / spread).T, (values["x_sd"] / spread).T
    cov = (sd * sd)[None]
    if size > 1:
        mixing, one = values["x_mixing"].T, jnp.ones_like(sd[:1])
        starts = [row * (row - 1) // 2 for row in range(size)]
        root = jnp.stack(
            [jnp.concatenate([mixing[s : s + row], one, 0 * sd[row + 1 :]]) for row, s in enumerate(starts)]
        )
        root *= (sd * jax.lax.rsqrt(jnp.square(root).sum(1)))[:, None]
        cov = (root[:, None] * root[None]).sum(2)
    mean = mean[..., None]
    if form.exact:
        trend = (values["x_trend"] * _entries(frame.spread, form.exact) / spread[:, None]) @ _entries(z, form.exact)
        mean = mean + (trend[:, None] if several else trend)
    share = jax.nn.softmax(jnp.append(values["x_weight"], 0.0))[:, None] if several else 1.0
    return Mixture(share, mean, cov[..., None])


def _entries(array: Array, columns: tuple[int, ...]) -> Array:
    if columns == tuple(range(columns[0], columns[-1] + 1)):
        return array[columns[0] : columns[-1] + 1]
    return jnp.stack([array[column] for column in columns])


def detrended(form: Form, cov: Array) -> tuple[Array, Array]:
    """From the columns' covariance: the noisy predictors' trend in the exact ones, and what remains."""
    noisy, exact = np.array(form.noisy), np.array(form.exact, int)
    across = cov[..., noisy[:, None], exact]
    trend = across @ np.linalg.pinv(cov[..., exact[:, None], exact], hermitian=True) if form.exact else across
    return trend, cov[..., noisy[:, None], noisy] - trend @ across.mT


def without_noise(observed: Array, noise: Array, least: float = 0.1) -> Array:
    """`observed - noise`, but nowhere less than the share `least` of `observed`."""
    root = np.linalg.cholesky(observed + 1e-14 * np.eye(observed.shape[-1]))
    inverse = np.linalg.inv(root)
    noise_share, axes = np.linalg.eigh(inverse @ noise @ inverse.mT)
    root = root @ axes * np.sqrt(np.maximum(1 - noise_share, least))[..., None, :]
    return root @ root.mT


def population_parameters(
    form: Form, frame: Frame, mean: Array, cov: Array, noise: Array, sample: Rows
) -> list[Parameter]:
    """Starts and default priors, from the standardised columns' mean, covariance and typical noise."""
    noisy, exact, several = list(form.noisy), list(form.exact), form.components > 1
    trend, observed = detrended(form, cov)
    true = without_noise(observed, noise[:, noisy][:, :, noisy])
    centre, spread = frame.centre[:, noisy], frame.spread[:, noisy]
    reach = spread * np.sqrt(diagonal(observed))
    location = mean[:, noisy] - (trend @ mean[:, exact, None])[..., 0]
    sd, root = spread * np.sqrt(diagonal(true)), np.linalg.cholesky(true)
    mixing = (root / diagonal(root)[..., None])[:, *np.tril_indices(len(noisy), -1)]
    per_unit = outer(spread, 1 / frame.spread[:, exact])
    slopes = Parameter("x_trend", trend * per_unit, per_unit, (Normal, trend * per_unit, 10 * per_unit))
    if not several:
        start = centre + spread * location
        return [
            Parameter("x_mean", start, reach, (Normal, start, 10 * reach)),
            Parameter("x_sd", sd, sd, (LogNormal, np.log(reach), 1.0), "positive"),
            Parameter("x_mixing", mixing, 1 + abs(mixing), (Normal, mixing, 2 + 2 * abs(mixing))),
            slopes,
        ]
    points = sample.z[:, noisy] - trend @ sample.z[:, exact]
    start = centre[:, None] + spread[:, None] * _slice_means(points, sample.weight, observed, form.components)
    reach, sd, mixing = (np.repeat(a[:, None], form.components, 1) for a in (reach, 0.5 * sd, mixing))
    odds = np.zeros((len(cov), form.components - 1))
    shape = [
        Parameter("x_mean", start, reach, (Normal, start, 2 * reach)),
        Parameter("x_sd", sd, 2 * sd, (LogNormal, np.log(sd), 1.0), "positive"),
        Parameter("x_mixing", mixing, 1 + abs(mixing), (Normal, mixing, 1 + abs(mixing))),
        Parameter("x_weight", odds, odds + 2, (Normal, 0.0, 2.0)),
    ]
    return [*(parameter._replace(follows=True) for parameter in shape), slopes]


def _slice_means(points: Array, weight: Array, cov: Array, slices: int) -> Array:
    """The means of equal slices of the cloud along its longest axis, (data sets, slices, columns)."""
    axis = np.linalg.eigh(cov + 0.01 * np.ones_like(cov))[1][..., -1]
    order = np.argsort(np.einsum("bj,bjn->bn", axis * np.sign(axis[:, :1] + 1e-9), points), -1)
    weight = np.take_along_axis(weight, order, -1) * (slices / weight.sum(-1, keepdims=True))
    upto = np.cumsum(weight, -1)[:, None] - np.arange(slices)[:, None]
    inside = np.clip(upto, 0, 1) - np.clip(upto - weight[:, None], 0, 1)
    return inside @ np.take_along_axis(points, order[:, None], -1).mT


def _standard_scores(values: Array, weight: Array) -> Array:
    share = (weight / weight.sum(-1, keepdims=True))[..., None]
    centred = values - values @ share
    return centred / np.sqrt(np.square(centred) @ share + 1e-20)


def _shape(sample: Rows, noisy: Array) -> tuple[Array, Array]:
    """The skewness and excess kurtosis of the noisy predictors, and 0 for the others."""
    scores = _standard_scores(sample.z[:, : noisy.shape[1]], sample.weight)
    share = (sample.weight / sample.weight.sum(-1, keepdims=True))[..., None]
    squares = scores * scores
    return noisy * ((squares * scores) @ share)[..., 0], noisy * (((squares * squares) @ share)[..., 0] - 3)


def non_normality(sample: Rows, noisy: Array, count: Array) -> Array:
    """The largest Jarque-Bera statistic among the noisy predictors; chi-square with 2 degrees each."""
    skew, kurtosis = _shape(sample, noisy)
    return np.minimum(count, sample.size) * (skew**2 / 6 + kurtosis**2 / 24).max(1)


def components_for_a_curve(sample: Rows, noisy: Array, count: Array) -> Array:
    """More rows reveal more of a misfit, and a population with a sharp edge needs more Gaussians to follow it."""
    skew, kurtosis = _shape(sample, noisy)
    edged, tier = ((kurtosis < -0.6) | (abs(skew) > 1.5)).any(1), np.digitize(count, [300, 10_000])
    return np.array([2, 3, 5, 8])[tier + edged]


def errors_follow_values(sample: Rows, count: Array) -> Array:
    """Whether any column's error size goes with any column's value, or with its distance from the middle."""
    if sample.var.shape[-1] == 1:
        return np.zeros(len(count), bool)
    typical = sample.var @ sample.weight[..., None] / count[:, None, None]
    sizes = _standard_scores(np.log(sample.var + 1e-3 * typical + 1e-300), sample.weight)
    # A larger error throws a row further out, which is no such news.
    spread = np.maximum(1 - typical, 0.05) + sample.var
    values = _standard_scores(np.concatenate([sample.z, abs(sample.z) / np.sqrt(spread)], 1), sample.weight)
    correlation = (sizes * sample.weight[:, None]) @ values.mT / count[:, None, None]
    by_chance = np.sqrt(2 * np.log(correlation[0].size)) + 1.2
    return (abs(correlation).max((1, 2)) * np.sqrt(np.minimum(count, sample.size)) > by_chance) & (count >= 50)
