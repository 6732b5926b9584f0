"""Rank-normalised split R-hat, and bulk and tail effective sample size (Vehtari et al. 2021).

Written over NumPy or JAX alike: on a CPU, NumPy's sorts are ten times as quick as compiled ones.
"""

import math
from functools import cache

import jax
import numpy as np
import scipy.fft
import scipy.special

from jaxortho._model.posterior import Posterior
from jaxortho._parameters.shapes import element_names
from jaxortho._runtime.array_types import Array, Floats
from jaxortho._runtime.arrays import namespace, to_host
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import LEAST_EFFECTIVE_DRAWS, LEAST_EFFECTIVE_SHARE, RHAT_EXCESS, RHAT_OF_SHORT_CHAINS


@cache
def _normal_scores(size: int) -> np.ndarray:
    """For ranks in steps of a half."""
    return scipy.special.ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25)).astype(np.float32)


def _rank_normalise(values: Floats) -> tuple[Floats, Floats]:
    """Normal scores of the ranks along the last axis, where ties share their mean rank. Also the sorted values."""
    xp, size = namespace(values), values.shape[-1]
    order, places = xp.argsort(values, -1), np.arange(size, dtype=np.int32)
    ordered = xp.take_along_axis(values, order, -1)
    rises = xp.pad(ordered[:, 1:] > ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    latest = np.maximum.accumulate if xp is np else jax.lax.cummax
    first, from_the_end = (latest(own[:, :-1] * places, axis=1) for own in (rises, rises[:, ::-1]))
    scores = xp.asarray(_normal_scores(size))[first + (size - 1 - from_the_end[:, ::-1])]
    if xp is not np:
        return xp.put_along_axis(xp.empty(values.shape, np.float32), order, scores, -1, inplace=False), ordered
    ranked = np.empty(values.shape, np.float32)
    for row, own_order, own_scores in zip(ranked, order, scores):
        row[own_order] = own_scores
    return ranked, ordered


def _rhat(chains: Floats) -> Floats:
    length, means = chains.shape[-1], chains.mean(-1)
    squares = namespace(chains).einsum("...i,...i->...", chains, chains)
    within = ((squares - length * means * means) / (length - 1)).mean(-1)
    return ((length - 1) / length + means.var(-1, ddof=1) / within) ** 0.5


def _ess(chains: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    xp = namespace(chains)
    fft = scipy.fft if xp is np else xp.fft
    count, length = chains.shape[-2:]
    means = chains.mean(-1, keepdims=True)
    padded = scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    autocovariance = fft.irfft(power, padded)[..., : length // 2 * 2] / length
    within = autocovariance[..., :1] * length / (length - 1)
    total = autocovariance[..., :1] + means.var(-2, ddof=1)
    rho = 1 - (within - autocovariance) / total
    even = xp.concatenate([xp.ones_like(rho[..., :1]), rho[..., 2::2]], -1)
    lowest = (np.minimum.accumulate if xp is np else jax.lax.cummin)(even + rho[..., 1::2], axis=rho.ndim - 1)
    positive = lowest > 0
    last = xp.take_along_axis(even, xp.minimum(positive.sum(-1), even.shape[-1] - 1)[..., None], -1)[..., 0]
    time = 2 * (lowest * positive).sum(-1) - 1 + xp.maximum(last, 0)
    return count * length / xp.maximum(time, 1 / math.log10(count * length))


def _convergence(draws: Floats) -> dict[str, Array]:
    xp = namespace(draws)
    quantities, chains, half = len(draws), draws.shape[1], draws.shape[2] // 2
    if draws.shape[2] % 2:
        draws = xp.concatenate([draws[..., :half], draws[..., -half:]], -1)
    shape, size = (quantities, 2 * chains, half), 2 * chains * half
    flat = draws.reshape(quantities, size)
    scores, ordered = _rank_normalise(flat)
    marks = np.array([int(0.05 * (size - 1)), size // 2 - 1, size // 2, int(0.95 * (size - 1))])
    low, left, right, high = ordered[:, marks].T[..., None]
    folded, _ = _rank_normalise(abs(flat - (left + right) / 2))
    ess = _ess(xp.stack([scores, flat <= low, flat <= high], dtype=np.float32).reshape(3, *shape))
    rhat = xp.maximum(_rhat(scores.reshape(shape)), _rhat(folded.reshape(shape)))
    # Draws that hardly ever move have no diagnostics to speak of.
    moved = xp.where(high > low, 1.0, np.nan)[:, 0]
    return {"rhat": rhat * moved, "ess_bulk": ess[0] * moved, "ess_tail": xp.minimum(ess[1], ess[2]) * moved}


_on_device = jax.jit(_convergence)


def convergence(draws: Floats) -> dict[str, Array]:
    """For draws of shape (..., chains, draws)."""
    flat = draws.reshape(-1, *draws.shape[-2:])
    run, step = (_convergence, 16) if isinstance(draws, np.ndarray) else (_on_device, 2**14)
    parts = [to_host(run(flat[start : start + step])) for start in range(0, len(flat), step)]
    return {name: np.concatenate([part[name] for part in parts]).reshape(draws.shape[:-2]) for name in parts[0]}


def advice(about: str = "some parameter") -> str:
    return f"The data may say little about {about}: give it a prior, fix it, or ask for more draws."


def verdict_on_chains(posterior: Posterior, values: Floats) -> tuple[Status, dict[str, Array]]:
    """With the diagnostics, for values of shape (data sets, chains, draws, parameters)."""
    count, chains, draws, _ = values.shape
    found = convergence(namespace(values).moveaxis(values, -1, 1)[:, posterior.estimated])
    rhat, ess = found["rhat"].max(1), np.minimum(found["ess_bulk"], found["ess_tail"])
    disagree = ~(rhat < 1 + max(RHAT_EXCESS, RHAT_OF_SHORT_CHAINS / draws))
    few = ~(ess.min(1) > min(LEAST_EFFECTIVE_DRAWS, LEAST_EFFECTIVE_SHARE * chains * draws))

    def for_worst(member: int) -> str:
        names = [own for name, shape in posterior.shapes for own in element_names(name, shape)]
        return advice(names[posterior.estimated[ess[member].argmin()]])

    status = Status.all_ok(count)
    status.flag(Code.POOR_DRAWS, disagree, lambda m: f"The chains disagree (R-hat {rhat[m]:.3f}). {for_worst(m)}")
    status.flag(Code.POOR_DRAWS, few, lambda m: f"Only {ess[m].min():.0f} draws are effective. {for_worst(m)}")
    return status, found
