"""Draws from the Gaussian at the mode, corrected by Pareto-smoothed importance sampling."""

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.diagnostics import psis_weights

from jaxortho._arrays import Array
from jaxortho._engine import Engine
from jaxortho._errors import flag, no_trouble
from jaxortho._form import Density
from jaxortho._progress import stage
from jaxortho._rules import Laplace
from jaxortho._target import Draws, Target, log_densities, resample, values_at

# A little wider than the curvature says, so that a skewed posterior's tails are still reached.
WIDENING = 0.35


def _weigh(density: Density, z: Array, log_proposal: Array, target: Target) -> tuple[Array, Array, Array]:
    log_density = log_densities(density, target, z)
    log_ratio = jnp.where(jnp.isfinite(log_density), log_density - log_proposal, -1e30)
    log_weight, k = psis_weights(log_ratio)
    return log_density, jax.nn.softmax(log_weight), k


def sample(rule: Laplace, engine: Engine, density: Density, target: Target, seed: int) -> Draws:
    """Every data set starts from the same standard draws."""
    stage("sampling")
    rng, size, count = np.random.default_rng(seed), target.root.shape[2], len(target.root)
    half = rng.standard_normal(((rule.draws + 1) // 2, size))
    standard = np.concatenate([half, -half])[: rule.draws]
    z = standard * (1 + WIDENING / np.sqrt(size))
    work = target.work(density)
    engine = engine.for_work(count * work * 32)
    shared = (z, -0.5 * np.square(standard).sum(1))
    log_density, weight, k = engine.map(_weigh, density, (target,), work * 8, shared)
    ess = 1 / np.square(weight).sum(1)
    chosen = resample(weight, rule.draws, rng)
    trouble = no_trouble(count)
    # k has no scale: it can be large for weights that hardly differ, which are harmless.
    flag(
        trouble,
        ~(ess > 0.1 * rule.draws) | (~(k < 0.7) & (ess < 0.5 * rule.draws)),
        lambda m: (
            f"The posterior is too far from Gaussian (Pareto k {k[m]:.2f}, {ess[m]:.0f} effective draws). Use NUTS."
        ),
    )
    z = (jnp.asarray(z) if engine.accelerated else z)[chosen][:, None]
    stats = {"lp": np.take_along_axis(log_density, chosen, 1)[:, None]}
    return Draws(z, values_at(engine, density, target, z), stats, trouble, {"pareto_k": k, "ess": ess})
