"""Which population the true x get by default, with its start and its priors."""

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview
from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import Surface
from jaxortho._model.population import POPULATION_NAMES, detrended, shares_of_noise, without_noise
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import Needs
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.priors import LogNormal, Normal
from jaxortho._planning.line_start import cloud_of, precision_weights
from jaxortho._planning.request import Request
from jaxortho._runtime.array_types import Floats, Mask, OverRows, PerSet, SetMask, SetMatrices, SetRows, SetVectors
from jaxortho._runtime.arrays import diagonal, outer
from jaxortho._thresholds import (
    BARS_GO_WITH_VALUES,
    CLEAR_OF_THE_NOISE,
    CURVE_COMPONENTS,
    EDGED_KURTOSIS,
    EDGED_SKEW,
    LEAST_ROWS_FOR_A_MIXTURE,
    MOST_EXACT_PREDICTORS,
    MOST_NOISE_SHARE,
    MOST_SAMPLED_PREDICTORS,
    POPULATION_IN_DOUBT,
    PRIOR_LOG_SPREAD,
    PRIOR_REACH,
    ROWS_FOR_MORE_COMPONENTS,
    WIDE_POPULATION,
)


def too_wide_to_sample(surface: Surface, needs: Needs, choices: Choices, telling: Rows, count: PerSet) -> SetMask:
    """Of one Gaussian: always where sampling it would take minutes, and sooner where that changes nothing."""
    noisy, exact = len(surface.noisy), len(surface.noiseless)
    stated, grouped = choices.mentions(*POPULATION_NAMES), surface.readings.grouped
    if surface.population.components != 1 or needs.own_values or needs.exact_density or stated or grouped:
        return np.zeros(len(count), bool)
    may_approximate = needs.unbounded and not needs.every_parameter
    if noisy > (MOST_SAMPLED_PREDICTORS if may_approximate else MOST_EXACT_PREDICTORS):
        return np.ones(len(count), bool)
    if noisy * (noisy + 3) // 2 + noisy * exact < WIDE_POPULATION or not may_approximate or surface.readings.rough:
        return np.zeros(len(count), bool)
    cloud = cloud_of(telling, precision_weights(telling))
    observed, noise = detrended(surface, cloud.cov)[1], cloud.noise[:, surface.noisy][:, :, surface.noisy]
    noise_share, spare = shares_of_noise(observed, noise)[0][:, -1], np.maximum(count - exact, 1.0)
    # What the population leaves in doubt goes with the noise's share of x, and with the predictors for each row.
    few_rows = noise_share / (1 - noise_share) * noisy / spare > POPULATION_IN_DOUBT
    clear = 1 - noise_share > CLEAR_OF_THE_NOISE * noise_share * np.sqrt(2 / spare)
    return clear & ~few_rows & (noise_share < MOST_NOISE_SHARE)


def as_parameters(surface: Surface, frame: Frame, mean: Floats, trend: Floats, cov: Floats) -> dict[str, Floats]:
    """Of one Gaussian that is given in standardised units. Arrays may have axes before that of the data sets."""
    noisy, root = list(surface.noisy), np.linalg.cholesky(cov)
    centre, spread = frame.centre[:, noisy], frame.spread[:, noisy]
    return {
        "x_mean": centre + spread * mean,
        "x_sd": spread * np.sqrt(diagonal(cov)),
        "x_mixing": (root / diagonal(root)[..., None])[..., *np.tril_indices(len(noisy), -1)],
        "x_trend": trend * outer(spread, 1 / frame.spread[:, list(surface.noiseless)]),
    }


def _parameters(
    surface: Surface, frame: Frame, mean: SetVectors, cov: SetMatrices, noise: SetMatrices, sample: Rows
) -> list[Parameter]:
    """Starts and default priors, from the standardised columns' mean, covariance and typical noise."""
    noisy, exact, several = list(surface.noisy), list(surface.noiseless), surface.population.components > 1
    trend, observed = detrended(surface, cov)
    true = without_noise(observed, noise[:, noisy][:, :, noisy])
    centre, spread = frame.centre[:, noisy], frame.spread[:, noisy]
    reach = spread * np.sqrt(diagonal(observed))
    location = mean[:, noisy] - (trend @ mean[:, exact, None])[..., 0]
    start, sd, mixing, trend_start = as_parameters(surface, frame, location, trend, true).values()
    per_unit = outer(spread, 1 / frame.spread[:, exact])
    slopes = Parameter("x_trend", trend_start, per_unit, (Normal, trend_start, PRIOR_REACH * per_unit))
    if not several:
        return [
            Parameter("x_mean", start, reach, (Normal, start, PRIOR_REACH * reach)),
            Parameter("x_sd", sd, sd, (LogNormal, np.log(reach), PRIOR_LOG_SPREAD), "positive"),
            Parameter("x_mixing", mixing, 1 + np.abs(mixing), (Normal, mixing, 2 + 2 * np.abs(mixing))),
            slopes,
        ]
    points = sample.z[:, noisy] - trend @ sample.z[:, exact]
    start = centre[:, None] + spread[:, None] * _slice_means(
        points, sample.weight, observed, surface.population.components
    )
    reach, sd, mixing = (np.repeat(a[:, None], surface.population.components, 1) for a in (reach, 0.5 * sd, mixing))
    odds = np.zeros((len(cov), surface.population.components - 1))
    shape = [
        Parameter("x_mean", start, reach, (Normal, start, 2 * reach)),
        Parameter("x_sd", sd, 2 * sd, (LogNormal, np.log(sd), PRIOR_LOG_SPREAD), "positive"),
        Parameter("x_mixing", mixing, 1 + abs(mixing), (Normal, mixing, 1 + abs(mixing))),
        Parameter("x_weight", odds, odds + 2, (Normal, 0.0, 2.0)),
    ]
    return [*(parameter._replace(follows=True) for parameter in shape), slopes]


def population_parameters(
    surface: Surface, frame: Frame, mean: SetVectors, cov: SetMatrices, noise: SetMatrices, sample: Rows, follows: bool
) -> list[Parameter]:
    """A mixture's shape always follows the sampled parameters. With `follows`, all of the population does."""
    found = _parameters(surface, frame, mean, cov, noise, sample)
    return [own._replace(role=Role.POPULATION, follows=own.follows or follows) for own in found]


def _slice_means(points: OverRows, weight: OverRows, cov: Floats, slices: int) -> Floats:
    """The means of equal slices of the cloud along its longest axis, (data sets, slices, columns)."""
    axis = np.linalg.eigh(cov + 0.01 * np.ones_like(cov))[1][..., -1]
    order = np.argsort(np.einsum("bj,bjn->bn", axis * np.sign(axis[:, :1] + 1e-9), points), -1)
    weight = np.take_along_axis(weight, order, -1) * (slices / weight.sum(-1, keepdims=True))
    upto = np.cumsum(weight, -1)[:, None] - np.arange(slices)[:, None]
    inside = np.clip(upto, 0, 1) - np.clip(upto - weight[:, None], 0, 1)
    return inside @ np.take_along_axis(points, order[:, None], -1).mT


def within_groups(sample: Rows, overview: Overview, frame: Frame) -> Rows:
    """The standardised sample about its groups' own means, which is what one population has to describe."""
    if overview.within is None:
        return sample
    away, several = overview.within
    return sample._replace(z=away / frame.spread[..., None], weight=sample.weight * np.where(several, 1.0, 1e-9))


def _standard_scores(values: SetRows, weight: SetRows) -> SetRows:
    share = (weight / weight.sum(-1, keepdims=True))[..., None]
    centred = values - values @ share
    return centred / np.sqrt(np.square(centred) @ share + 1e-20)


def _shape(sample: Rows, noisy: Mask) -> tuple[SetVectors, SetVectors]:
    """The skewness and excess kurtosis of the noisy predictors, and 0 for the others."""
    scores = _standard_scores(sample.z[:, : noisy.shape[1]], sample.weight)
    share = (sample.weight / sample.weight.sum(-1, keepdims=True))[..., None]
    squares = scores * scores
    return noisy * ((squares * scores) @ share)[..., 0], noisy * (((squares * squares) @ share)[..., 0] - 3)


def non_normality(sample: Rows, noisy: Mask, count: PerSet) -> PerSet:
    """The largest Jarque-Bera statistic among the noisy predictors; chi-square with 2 degrees each."""
    skew, kurtosis = _shape(sample, noisy)
    return np.minimum(count, sample.size) * (skew**2 / 6 + kurtosis**2 / 24).max(1)


def may_hide_its_shape(request: Request) -> bool:
    """The readings that a cut or limits on x leave may look Gaussian when their parent is not."""
    return bool(request.data.cuts or request.data.x_limit)


def components_for_a_curve(sample: Rows, noisy: Mask, count: PerSet) -> PerSet:
    """More rows reveal more of a misfit, and a population with a sharp edge needs more Gaussians to follow it."""
    skew, kurtosis = _shape(sample, noisy)
    edged, tier = (
        ((kurtosis < EDGED_KURTOSIS) | (np.abs(skew) > EDGED_SKEW)).any(1),
        np.digitize(count, ROWS_FOR_MORE_COMPONENTS),
    )
    return np.array(CURVE_COMPONENTS)[tier + edged]


def errors_follow_values(sample: Rows, count: PerSet) -> SetMask:
    """Whether any column's error size goes with any column's value, or with its distance from the middle."""
    if sample.var.shape[-1] == 1:
        return np.zeros(len(count), bool)
    typical = sample.var @ sample.weight[..., None] / count[:, None, None]
    sizes = _standard_scores(np.log(sample.var + 1e-3 * typical + 1e-300), sample.weight)
    # A larger error throws a row further out, which is no such news.
    spread = np.maximum(1 - typical, 0.05) + sample.var
    values = _standard_scores(np.concatenate([sample.z, abs(sample.z) / np.sqrt(spread)], 1), sample.weight)
    correlation = (sizes * sample.weight[:, None]) @ values.mT / count[:, None, None]
    by_chance = np.sqrt(2 * np.log(correlation[0].size)) + BARS_GO_WITH_VALUES
    return (abs(correlation).max((1, 2)) * np.sqrt(np.minimum(count, sample.size)) > by_chance) & (
        count >= LEAST_ROWS_FOR_A_MIXTURE
    )
