"""Draws from Student's t about the mode, corrected by importance sampling.

Points t, (draws, sampled), get the weights p(t) / q(t), whose largest are smoothed by a Pareto fit (Vehtari et al.
2024), and are resampled by them. Where that cannot reach the posterior, the data set goes to NUTS.
"""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxortho._inference.learnt_map import identity, mapped
from jaxortho._inference.target import Draws, Target, far_points, log_densities, resample_shuffled, values_at
from jaxortho._model.posterior import Posterior
from jaxortho._rules.nuts import NUTS
from jaxortho._rules.rule import Run
from jaxortho._rules.sampler import Sampler
from jaxortho._runtime.array_types import Array, Floats, Indices, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matrix_function, put, take
from jaxortho._runtime.exceptions import require_choice, require_count
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Status
from jaxortho._thresholds import FAR_TAIL_DENSITY, GOOD_PROPOSAL, LEAST_GOOD_PROPOSAL, PROPOSAL_REFITS


@dataclass(frozen=True)
class Laplace(Sampler):
    """Bayes' rule, by Pareto-smoothed importance sampling around the mode, or by NUTS where that cannot reach.

    `exact` and `calibrate` are as for `NUTS`.
    """

    draws: int = 1000
    exact: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("draws", self.draws, 100)
        require_choice("exact", self.exact, (False, True))

    rests_on_the_mode: ClassVar[bool] = True

    @property
    def draw_shape(self) -> tuple[int, ...]:
        return 1, self.draws

    @property
    def passes(self) -> int:
        return 0 if self.exact else self.draws

    def describe(self) -> str:
        return "Bayes' rule, by importance sampling around the mode, or by NUTS where that cannot reach."

    def members_at_a_time(self, costly: bool) -> int:
        return 256

    def draw(self, posterior: Posterior, target: Target, run: Run) -> Draws:
        import blackjax  # noqa: F401  (late, as it starts JAX's backend; and here, outside any trace)

        return _by_importance(self, posterior, target, run)


def _weigh(
    posterior: Posterior, t: Floats, log_proposal: Floats, target: Target, learnt_map: Floats
) -> tuple[Floats, Floats, Floats]:
    from blackjax.diagnostics import psis_weights

    log_density = log_densities(posterior, target, mapped(learnt_map, t))
    log_ratio = jnp.where(jnp.isfinite(log_density), log_density - log_proposal, -1e30)
    log_weight, k = psis_weights(log_ratio)
    return log_density, jax.nn.softmax(log_weight), k


def _student(rng: np.random.Generator, draws: int, size: int) -> tuple[Floats, Floats]:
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


def _refitted(learnt_map: SetMatrices, t: Floats, weight: SetVectors) -> SetMatrices:
    """The affine map to the weighted draws' mean and covariance. Few effective draws change it little."""
    size, mean = t.shape[1], weight @ t
    centred = t - mean[:, None]
    doubt = np.minimum(size * size / 2 * np.square(weight).sum(1), 1.0)[:, None, None]
    cov = (1 - doubt) * (centred.mT * weight[:, None]) @ centred + doubt * np.eye(size)
    root = matrix_function(cov, lambda sizes: np.sqrt(np.maximum(sizes, 0.25)))
    return np.concatenate(
        [learnt_map[..., :-1] @ root, learnt_map[..., -1:] + learnt_map[..., :-1] @ mean[..., None]], -1
    )


def _by_importance(rule: Laplace, posterior: Posterior, target: Target, run: Run) -> Draws:
    """Every data set starts from the same proposal."""
    stage("sampling")
    rng, size, count = np.random.default_rng(run.seed), target.root.shape[2], len(target.root)
    (t, log_proposal), work = _student(rng, rule.draws, size), target.work(posterior)
    # A few of the points look far out along the axes instead, and get no weight.
    far = far_points(posterior, np.eye(size))[: rule.draws // 8]
    probes = np.linspace(0, rule.draws - 1, len(far) + 2).astype(int)[1:-1]
    t[probes], log_proposal[probes] = far, 1e30
    own, learnt_map = run.engine.for_work(count * work * 32), identity(count, size, False).copy()

    def weigh(members: Indices) -> tuple[SetVectors, SetVectors, PerSet]:
        return own.map(_weigh, posterior, take((target, learnt_map), members), work * 8, (t, log_proposal))

    log_density, weight, k = weigh(np.arange(count))
    ends = ~(log_density[:, probes] > np.log(FAR_TAIL_DENSITY)).any(1)
    for _ in range(PROPOSAL_REFITS):
        if len(poor := np.flatnonzero(ends & (np.square(weight).sum(1) * rule.draws > 1 / GOOD_PROPOSAL))):
            learnt_map[poor] = _refitted(learnt_map[poor], t, weight[poor])
            log_density, weight, k = put((log_density, weight, k), poor, weigh(poor), count)
    ess = 1 / np.square(weight).sum(1)
    reached = ends & (ess > LEAST_GOOD_PROPOSAL * rule.draws)
    chosen = resample_shuffled(weight, rule.draws, rng)
    z = ((jnp.asarray(t) if own.accelerated else t)[chosen] @ learnt_map[..., :-1].mT + learnt_map[:, None, :, -1])[
        :, None
    ]
    stats: dict[str, Array] = {"lp": np.take_along_axis(log_density, chosen, 1)[:, None]}
    diagnostics = {"pareto_k": k, "ess": ess, "by_nuts": ~reached}
    drawn = Draws(z, values_at(own, posterior, target, z), stats, Status.all_ok(count), diagnostics)
    if not len(members := np.flatnonzero(~reached)):
        return drawn
    return put(drawn, members, _by_nuts(rule, posterior, take(target, members), run.take(members), k[members]), count)


def _by_nuts(rule: Laplace, posterior: Posterior, target: Target, run: Run, k: Floats) -> Draws:
    """Four chains, laid end to end."""
    drawn = NUTS(4, max(-(-rule.draws // 4), 250)).draw(posterior, target, run)
    total = 4 * drawn.z.shape[2]

    def in_one_chain(array: Floats) -> Floats:
        return array.reshape(len(array), 1, total, *array.shape[3:])[:, :, np.arange(rule.draws) * total // rule.draws]

    z, values, log_density = map(in_one_chain, (drawn.z, drawn.values, drawn.stats["lp"]))
    ess = np.minimum(np.minimum(drawn.diagnostics["ess_bulk"], drawn.diagnostics["ess_tail"]).min(1), rule.draws)
    diagnostics = {"pareto_k": k, "ess": ess.astype(float), "by_nuts": np.ones(len(k), bool)}
    return Draws(z, values, {"lp": log_density}, drawn.status, diagnostics)
