"""Turns chains on a rough stand-in into chains on the posterior itself.

Each draw z gets the weight p(z) / q(z), of the exact density over the stand-in's. Systematic resampling then drops some
draws and repeats others, in their own order, so that R-hat and the effective sizes show what that has cost. It takes
one value of the exact density for each draw, where NUTS takes several gradients.
"""

import jax
import numpy as np

from jaxortho._inference.diagnostics import verdict_on_chains
from jaxortho._inference.passes import log_densities_on_all_rows
from jaxortho._inference.problem import Problem
from jaxortho._inference.target import Draws, Target, far_points, resample
from jaxortho._runtime.array_types import Array, SetMask
from jaxortho._runtime.arrays import namespace
from jaxortho._runtime.progress import stage
from jaxortho._thresholds import FAR_TAIL_DENSITY, LEAST_KEPT_SHARE, MOST_WEIGHT


def ends_soon(problem: Problem, target: Target) -> SetMask:
    """Weights do not show a tail that no draw reaches. So look far along each parameter's ridge, on both sides."""
    ridges = target.root[:, problem.posterior.parameter_map.sampled_entries]
    far = target.positions(far_points(problem.posterior, ridges / np.linalg.norm(ridges, axis=-1, keepdims=True)))
    return ~(log_densities_on_all_rows(problem, far) - target.peak[:, None] > np.log(FAR_TAIL_DENSITY)).any(1)


def reweighed(problem: Problem, target: Target, drawn: Draws) -> tuple[Draws, SetMask]:
    """Also which data sets' weights are even enough to be trusted."""
    stage("checking against all rows")
    count, chains, length, size = drawn.z.shape
    positions = target.positions(np.asarray(drawn.z).reshape(count, -1, size))
    exact = log_densities_on_all_rows(problem, positions) - target.peak[:, None]
    exact = np.where(np.isfinite(exact), exact, -np.inf).reshape(count, chains, length)
    log_ratio = exact - np.asarray(drawn.stats["lp"])
    weight = np.exp(log_ratio - log_ratio.max((1, 2), keepdims=True))
    weight /= weight.mean(-1, keepdims=True)
    even = (weight.max((1, 2)) < MOST_WEIGHT) & (np.square(weight).mean((1, 2)) < 1 / LEAST_KEPT_SHARE)
    chosen = resample(weight.reshape(-1, length) / length, length, 0.5).reshape(weight.shape)

    def pick(array: Array) -> Array:
        return array[np.arange(count)[:, None, None], np.arange(chains)[:, None], namespace(array).asarray(chosen)]

    z, values, stats = jax.tree.map(pick, (drawn.z, drawn.values, drawn.stats | {"lp": exact}))
    status, found = verdict_on_chains(problem.posterior, values)
    return Draws(z, values, stats, status, drawn.diagnostics | found), even & drawn.status.ok & status.ok
