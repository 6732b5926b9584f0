"""What the priors alone imply."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._model.constants import Constants
from jaxortho._model.varying import ROOT
from jaxortho._parameters.priors import Foreign
from jaxortho._parameters.stated import StatedPrior
from jaxortho._readings.axes import restored
from jaxortho._results.drawn_noise import noise_components, with_noise
from jaxortho._results.draws import DEFAULT_PAIRS, MAX_PAIRS, by_name, central, surface_at, surface_of
from jaxortho._results.fit import Fit, Fitted
from jaxortho._results.given_x import matrix_root
from jaxortho._results.groups import NEW, draws_in_group
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import UNUSED, Array, Floats
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require, require_count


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
    require(fit.rule.needs.priors, f"{fit.rule.name} uses no priors.")
    require_count("draws", draws)
    centre, spread, _ = fitted.frame
    with numerics():
        selection = Selection(fit, data, rows, min(5000, DEFAULT_PAIRS // draws // len(centre) ** 2 + 1))
        require(
            draws * len(selection.index) <= MAX_PAIRS // 10, f"draws x rows is past the limit of {MAX_PAIRS // 10:.0e}."
        )
        common = _from_priors(fitted, draws, seed)
        parameters = draws_in_group(fitted, common, NEW, seed)

        def compute(block: Rows) -> Floats:
            rng, own = np.random.default_rng([seed, block.size]), fitted.frame.standardise(block)
            component = noise_components(fitted, parameters, rng.random((draws, block.size)))
            root = matrix_root(with_noise(fitted, parameters, covariance_matrices(own), component))
            noise = (root @ rng.standard_normal((draws, block.size, len(centre), 1)))[..., 0]
            y = surface_at(fitted, parameters, own.z[0, :p].T - noise[..., :p]) + noise[..., p:]
            found = restored(fit.axes[p:], np.concatenate([block.z[:, p:], (centre[p:] + spread[p:] * y).mT]), 1)
            blank = sum(own[0] == 1 for own in block.detail.rough.values()) if block.detail else 0  # or a limit on x
            return np.where(blank, np.nan, found)

        found = selection.collect(compute).mT
    found = found[..., 0] if fit.layout.q == 1 else found
    values = {name: np.asarray(by_name(fitted, common)[name]) for name, _ in fit.catalogue.shapes}
    return PriorPredictive(found[1:], found[0], values, selection.index)


def _from_priors(fitted: Fitted, count: int, seed: int) -> Floats:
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
    if "height" not in drawn and "offset" not in drawn and "height" in fitted.surface.hidden:
        del values["height"]
    constants = Constants(UNUSED, fitted.frame, UNUSED, {"basis": np.eye(len(fitted.surface.noisy) + 1)})
    resolved = jax.vmap(lambda own: fitted.surface.resolve(own, constants))(values)
    if fitted.groups and fitted.groups.sites:
        varying = fitted.groups.varying
        resolved[ROOT] = jax.vmap(varying.root)(resolved)
        resolved |= jax.vmap(lambda own: varying.reported(own, fitted.frame))(resolved)
    return np.concatenate([np.reshape(resolved[name], (count, -1)) for name, _ in fitted.shapes], 1)


def _within_bounds(stated: StatedPrior, key: Array, count: int) -> Floats:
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
