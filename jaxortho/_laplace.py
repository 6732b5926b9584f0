"""Draws from Student's t about the mode, corrected by Pareto-smoothed importance sampling.

Where that cannot reach the posterior, the data set goes to NUTS.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from blackjax.diagnostics import psis_weights

from jaxortho import _nuts
from jaxortho._arrays import Array, matrix_function, put, take
from jaxortho._engine import Engine
from jaxortho._errors import no_trouble
from jaxortho._form import Density
from jaxortho._progress import stage
from jaxortho._rules import NUTS, Laplace
from jaxortho._target import Draws, Target, log_densities, resample, values_at
from jaxortho._warp import identity, warped

# While less than this share of the draws is effective, the proposal is fitted to them anew, at most so often.
_GOOD, _REFITS = 0.65, 2
# It is trusted if this share is effective, and if the posterior ends within so many standard deviations along each
# axis: its density there, over the mode's, must be below the last. Weights do not show a tail that no draw reaches.
_LEAST_EFFECTIVE, _FAR, _FAR_DENSITY = 0.25, 8.0, 3e-4


def _weigh(density: Density, t: Array, log_proposal: Array, target: Target, warp: Array) -> tuple[Array, Array, Array]:
    log_density = log_densities(density, target, warped(warp, t))
    log_ratio = jnp.where(jnp.isfinite(log_density), log_density - log_proposal, -1e30)
    log_weight, k = psis_weights(log_ratio)
    return log_density, jax.nn.softmax(log_weight), k


def _student(rng: np.random.Generator, draws: int, size: int) -> tuple[Array, Array]:
    """Opposite pairs of points, and their log density. In many dimensions heavy tails would waste most draws.

    The points are spread evenly, by the fractional parts of multiples of square roots of primes (Richtmyer).
    """
    freedom, pairs = 3 + 0.4 * size + 0.04 * size**2, (draws + 1) // 2
    primes = (number for number in itertools.count(2) if all(number % own for own in range(2, math.isqrt(number) + 1)))
    even = (np.outer(np.arange(pairs), np.sqrt(np.fromiter(primes, float, size))) + rng.random(size)) % 1
    stretch = np.sqrt(freedom / scipy.special.chdtri(freedom, (np.arange(pairs) + 0.5) / pairs))
    half = scipy.special.ndtri(even) * stretch[:, None]
    t = np.concatenate([half, -half])[:draws]
    return t, -(freedom + size) / 2 * np.log1p(np.square(t).sum(1) / freedom)


def _far_points(density: Density) -> Array:
    """Both ways along each axis, but not to a folded sigma's mirror image."""
    folded = density.space.kinds[density.space.sampled_entries] == "folded"
    return _FAR * np.vstack([np.eye(len(folded)), -np.eye(len(folded))[~folded]])


def _refitted(warp: Array, t: Array, weight: Array) -> Array:
    """The affine map to the weighted draws' mean and covariance. Few effective draws change it little."""
    size, mean = t.shape[1], weight @ t
    centred = t - mean[:, None]
    doubt = np.minimum(size * size / 2 * np.square(weight).sum(1), 1.0)[:, None, None]
    cov = (1 - doubt) * (centred.mT * weight[:, None]) @ centred + doubt * np.eye(size)
    root = matrix_function(cov, lambda sizes: np.sqrt(np.maximum(sizes, 0.25)))
    return np.concatenate([warp[..., :-1] @ root, warp[..., -1:] + warp[..., :-1] @ mean[..., None]], -1)


def sample(rule: Laplace, engine: Engine, density: Density, target: Target, seed: int, seeds: Array) -> Draws:
    """Every data set starts from the same proposal. `seeds`, one for each, are for those that go to NUTS."""
    stage("sampling")
    rng, size, count = np.random.default_rng(seed), target.root.shape[2], len(target.root)
    (t, log_proposal), work = _student(rng, rule.draws, size), target.work(density)
    # A few of the points look far out along the axes instead, and get no weight.
    far = _far_points(density)[: rule.draws // 8]
    probes = np.linspace(0, rule.draws - 1, len(far) + 2).astype(int)[1:-1]
    t[probes], log_proposal[probes] = far, 1e30
    own, warp = engine.for_work(count * work * 32), identity(count, size, False).copy()

    def weigh(members: Array) -> tuple[Array, Array, Array]:
        return own.map(_weigh, density, take((target, warp), members), work * 8, (t, log_proposal))

    log_density, weight, k = weigh(np.arange(count))
    ends = ~(log_density[:, probes] > np.log(_FAR_DENSITY)).any(1)
    for _ in range(_REFITS):
        if len(poor := np.flatnonzero(ends & (np.square(weight).sum(1) * rule.draws > 1 / _GOOD))):
            warp[poor] = _refitted(warp[poor], t, weight[poor])
            log_density, weight, k = put((log_density, weight, k), poor, weigh(poor), count)
    ess = 1 / np.square(weight).sum(1)
    reached = ends & (ess > _LEAST_EFFECTIVE * rule.draws)
    chosen = resample(weight, rule.draws, rng)
    z = ((jnp.asarray(t) if own.accelerated else t)[chosen] @ warp[..., :-1].mT + warp[:, None, :, -1])[:, None]
    stats = {"lp": np.take_along_axis(log_density, chosen, 1)[:, None]}
    diagnostics = {"pareto_k": k, "ess": ess, "by_nuts": ~reached}
    drawn = Draws(z, values_at(own, density, target, z), stats, no_trouble(count), diagnostics)
    if not len(members := np.flatnonzero(~reached)):
        return drawn
    return put(drawn, members, _by_nuts(rule, engine, density, *take((target, seeds, k), members)), count)


def _by_nuts(rule: Laplace, engine: Engine, density: Density, target: Target, seeds: Array, k: Array) -> Draws:
    """Four chains, laid end to end."""
    drawn = _nuts.sample(NUTS(4, max(-(-rule.draws // 4), 250)), engine, density, target, seeds)
    total = 4 * drawn.z.shape[2]

    def in_one_chain(array: Array) -> Array:
        return array.reshape(len(array), 1, total, *array.shape[3:])[:, :, np.arange(rule.draws) * total // rule.draws]

    z, values, log_density = map(in_one_chain, (drawn.z, drawn.values, drawn.stats["lp"]))
    ess = np.minimum(np.minimum(drawn.diagnostics["ess_bulk"], drawn.diagnostics["ess_tail"]).min(1), rule.draws)
    diagnostics = {"pareto_k": k, "ess": ess.astype(float), "by_nuts": np.ones(len(k), bool)}
    return Draws(z, values, {"lp": log_density}, drawn.trouble, diagnostics)
