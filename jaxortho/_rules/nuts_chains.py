"""BlackJAX's No-U-Turn sampler (Hoffman and Gelman 2014) on the whitened density.

The mass matrix is the identity, and only the step is tuned, by dual averaging. It adapts harder only where the
diagnostics call for it. Records are (data sets, chains, draws, sampled + statistics).
"""

import sys
import time
from dataclasses import replace
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.hmc import HMCState
from blackjax.optimizers.dual_averaging import dual_averaging
from jax.flatten_util import ravel_pytree

from jaxortho._inference.learnt_map import identity, learn_map, mapped
from jaxortho._inference.splitmix import SPLITMIX
from jaxortho._inference.target import Draws, Target, whitened_log_density
from jaxortho._model.posterior import Posterior
from jaxortho._rules.nuts import NUTS
from jaxortho._rules.nuts_attempts import ATTEMPTS, Attempt, budget_of, half_orbit, is_hopeless, judge_steps
from jaxortho._rules.sampler import judged_chains
from jaxortho._runtime.array_types import Array, Floats, Mask, Numbers, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import namespace, put, take
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.progress import stage
from jaxortho._runtime.xla import loops
from jaxortho._thresholds import ESCAPED

STATS = ("lp", "energy", "acceptance_rate", "diverging", "n_steps", "step_size")
_MOST_LEARNT = 200  # parameters, beyond which the draws are too few to learn a map from
_SHORTEST_STEP = 2**-7  # of the longest. With less, the longest trajectory would not cross the posterior


class _Chains(NamedTuple):
    posterior: Posterior
    draws: int
    doublings: int
    vectorise: bool
    plain_arithmetic: bool


@loops
def _advance(
    setting: _Chains, plan: Floats, target: Target, learnt_map: Floats | None, seeds: PerSet, carried: SetVectors
) -> tuple[SetVectors, SetMatrices]:
    """Iterations `first` to `last` of some chains: their state, and their records (zero elsewhere).

    A chain stops once it has taken its `budget` of leapfrog steps, of which warm-up may take a third.
    """
    (first, last, warmup, thinning), (acceptance, depth, budget) = plan[:4].astype(int), plan[4:]
    size = target.root.shape[1]
    kernel, longest = blackjax.nuts.build_kernel(), half_orbit(size)[1]
    start_tuning, tune, _ = dual_averaging(gamma=0.1)

    def log_density(z: Floats) -> Floats:
        return whitened_log_density(setting.posterior, target, mapped(learnt_map, z))

    def chain(seed: Array, carried: Floats) -> tuple[Floats, Floats]:
        key = jax.random.key(seed, impl=SPLITMIX)
        # Rough values, which warm-up forgets. The true ones would take a second gradient to compile.
        middle = HMCState(jnp.zeros(size), -0.5 * size - depth, jnp.zeros(size))
        fresh, unravel = ravel_pytree((middle, start_tuning(jnp.array(longest / 2)), jnp.zeros(2)))

        def unfinished(carry: Any) -> Mask:
            index, _, _, (spent, sampled), _ = carry
            return (index < last) & (spent < budget) & (sampled < thinning * setting.draws)

        def iterate(carry: Any) -> Any:
            index, state, tuning, (spent, sampled), records = carry
            warm, sampled = (index < warmup) & (3 * spent < budget), sampled.astype(int)
            # On a ladder, since tuning would otherwise blow rounding errors up into other draws.
            step = jnp.exp(jnp.round(32 * jnp.where(warm, tuning.log_x, tuning.log_x_avg)) / 32)
            step = jnp.clip(step, longest * _SHORTEST_STEP, longest)
            own_key = jax.random.fold_in(key, index)
            state, info = kernel(own_key, state, log_density, step, jnp.ones(size), setting.doublings)
            tuned = tune(tuning, acceptance - info.acceptance_rate)
            tuning = jax.tree.map(lambda new, old: jnp.where(warm, new, old), tuned, tuning)
            stats = (state.logdensity, info.energy, info.acceptance_rate, info.is_divergent, info.num_integration_steps)
            record = jnp.concatenate([state.position, jnp.array([*stats, step])])
            # Warm-up and thinned-out draws land in a spare last row.
            row = jnp.where(~warm & (sampled % thinning == 0), sampled // thinning, setting.draws)
            tally = jnp.array([spent + info.num_integration_steps, sampled + ~warm])
            return index + 1, state, tuning, tally, jax.lax.dynamic_update_index_in_dim(records, record, row, 0)

        so_far = unravel(jnp.where(first == 0, fresh, carried))
        blank = jnp.zeros((setting.draws + 1, size + len(STATS)))
        _, *so_far, records = jax.lax.while_loop(unfinished, iterate, (first, *so_far, blank))
        return ravel_pytree(so_far)[0], records[:-1]

    if len(seeds) == 1:
        return jax.tree.map(lambda leaf: leaf[None], chain(seeds[0], carried[0]))
    return jax.vmap(chain)(seeds, carried) if setting.vectorise else jax.lax.map(lambda a: chain(*a), (seeds, carried))


def _run(
    engine: Engine,
    setting: _Chains,
    target: Target,
    learnt_map: Floats | None,
    seeds: Array,
    attempt: Attempt,
    budget: float,
    most: int,
) -> Floats:
    """All iterations, in pieces short enough for Ctrl-C and the progress bar."""
    members, chains = seeds.shape
    if not engine.batch and not engine.vectorise:
        seeds = seeds.T  # each chain is a task of its own
    size = target.root.shape[2]
    carried = np.zeros((*seeds.shape, 2 * size + 8))
    records: Numbers = None
    work = target.work(setting.posterior) * seeds.shape[1]
    total, first = min(attempt.warmup + attempt.thinning * setting.draws, most), 0
    length = max(2**21 * (64 if engine.accelerated else 1) // (work * attempt.thinning**2), 1)
    while first < total:
        last, began = min(first + length, total), time.perf_counter()
        plan = np.array([first, last, attempt.warmup, attempt.thinning, attempt.acceptance, attempt.depth, budget])
        load = work if engine.vectorise else work * setting.draws
        carried, new = engine.map(_advance, setting, (target, learnt_map, seeds, carried), load, (plan,), keep=True)
        records, first = new if records is None else records + new, last
        stage("sampling", first / total)
        if first < total:
            jax.block_until_ready(carried)
            length *= 3 if time.perf_counter() - began < 0.2 else 1
    return records.reshape(members, chains, setting.draws, -1)


def _stretched(records: Floats) -> tuple[Floats, SetMask]:
    """A chain that stopped early repeats its draws, so that its diagnostics count only those. Also where one did."""
    xp, draws = namespace(records), records.shape[2]
    made = np.asarray((records[..., -1] > 0).sum(-1, keepdims=True))  # a step size is never 0
    if (cut_short := (made < draws).any((1, 2))).any():
        records = xp.take_along_axis(records, xp.asarray(np.arange(draws) * made // draws)[..., None], 2)
    return records, np.asarray(cut_short)


def _start(
    rule: NUTS,
    engine: Engine,
    posterior: Posterior,
    target: Target,
    learnt_map: Floats | None,
    seeds: PerSet,
    number: int,
    most: int,
) -> tuple[Engine, Floats]:
    """The attempt with this `number`, for at `most` so many iterations: where it ran, and its records."""
    own = engine.for_work(len(seeds) * target.work(posterior) * (32 if engine.batch else 1))
    if rule.chain_method != "auto":
        own = replace(own, vectorise=rule.chain_method != "parallel")
    # Under vmap every draw waits for the longest trajectory, so the first attempt is kept short.
    doublings = half_orbit(target.root.shape[2])[0] if own.vectorise and number == 0 else 8
    plain_arithmetic = posterior.parameter_map.plain_arithmetic if target.rows is None else posterior.plain_arithmetic
    setting = _Chains(posterior, rule.draws, doublings, own.vectorise, plain_arithmetic)
    streams = np.arange(number * rule.chains, (number + 1) * rule.chains, dtype=np.uint32) * np.uint32(0x9E3779B9)
    budget = budget_of(rule, posterior, target, ATTEMPTS[number])
    return own, _run(own, setting, target, learnt_map, seeds[:, None] + streams, ATTEMPTS[number], budget, most)


def _bends(posterior: Posterior, size: int) -> bool:
    """Whether the learnt map is quadratic."""
    return posterior.likelihood.curved and size <= 10


def _identity_map(posterior: Posterior, target: Target) -> Floats | None:
    """A small one saves a retry its compilation, but a large one would slow every step."""
    members, _, size = target.root.shape
    return identity(members, size, _bends(posterior, size)) if size <= 40 else None


def rehearse(rule: NUTS, engine: Engine, posterior: Posterior, target: Target) -> None:
    """One iteration, which compiles what `sample` needs."""
    _start(
        rule, engine, posterior, target, _identity_map(posterior, target), np.zeros(len(target.root), np.uint32), 0, 1
    )


def run_chains(rule: NUTS, engine: Engine, posterior: Posterior, target: Target, seeds: PerSet) -> Draws:
    """`seeds` has one number for each data set."""
    count, result = len(seeds), None
    pending, size, learnt_map = np.arange(count), target.root.shape[2], _identity_map(posterior, target)
    for number, attempt in enumerate(ATTEMPTS):
        own, records = _start(rule, engine, posterior, target, learnt_map, seeds[pending], number, sys.maxsize)
        records, cut_short = _stretched(records)
        z = records[..., : -len(STATS)]
        if number and learnt_map is not None:
            z = np.stack([mapped(*each) for each in zip(learnt_map, np.asarray(z))])
        stats = {name: records[..., index - len(STATS)] for index, name in enumerate(STATS)}
        drawn = judged_chains(own, posterior, target, z, stats)
        judge_steps(drawn, cut_short, attempt is ATTEMPTS[-1])
        drawn.diagnostics["attempts"] = np.full(len(pending), number + 1)
        result = put(result, pending, drawn, count)
        # Chains that climbed far above the mode have found a flaw in the polynomial, which no tuning cures.
        escaped = np.asarray(stats["lp"].max((1, 2)) > ESCAPED) & (target.polynomial is not None)
        hopeless = is_hopeless(rule, posterior, target, drawn, number)
        failed = np.flatnonzero(~drawn.status.ok & ~escaped & ~hopeless)
        if not len(failed):
            break
        if size <= _MOST_LEARNT:
            flat = np.asarray(z[failed]).reshape(len(failed), -1, size)
            learnt_map = np.stack([learn_map(draws, _bends(posterior, size)) for draws in flat])
        target, pending = take(target, failed), pending[failed]
    assert result is not None
    return result
