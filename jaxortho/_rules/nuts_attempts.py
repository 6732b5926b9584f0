"""How hard NUTS tries: its attempts, their budgets of steps, and when another is worth making."""

from typing import NamedTuple

import numpy as np

from jaxortho._inference.diagnostics import advice
from jaxortho._inference.target import Draws, Target
from jaxortho._model.posterior import Posterior
from jaxortho._rules.nuts import NUTS
from jaxortho._runtime.array_types import SetMask
from jaxortho._runtime.status import Code
from jaxortho._thresholds import (
    COSTLY_DRAW_SECONDS,
    DIVERGENT_SHARE,
    HOPELESS_SHARE,
    LEAST_ACCEPTANCE,
    MOST_CHAIN_SECONDS,
    SAMPLE_ROWS,
)


class Attempt(NamedTuple):
    warmup: int
    acceptance: float
    thinning: int
    # How far below the mode the start may lie. A retry starts amid the last draws, perhaps between two peaks,
    # and a chain that thought itself at the mode would refuse every step.
    depth: float
    seconds: float  # that one chain of 1,000 draws may take, by the likelihood's own estimate of its cost


ATTEMPTS = (Attempt(50, 0.6, 1, 0.0, 0.5), Attempt(200, 0.9, 1, 500.0, 1.5), Attempt(500, 0.99, 3, 500.0, 3.0))


def half_orbit(size: int) -> tuple[int, float]:
    """On a whitened Gaussian: doublings, and the step with which their leapfrogs just pass half an orbit."""
    return (2, 1.02) if size <= 10 else (3, 0.5) if size <= 200 else (4, 0.25)


def _most_steps(rule: NUTS, posterior: Posterior, target: Target) -> float:
    """For one chain. It binds only where one row's integral is very costly, and the user has not asked for all rows."""
    seconds = MOST_CHAIN_SECONDS * max(target.size / SAMPLE_ROWS, 1) * max(rule.draws / 1000, 1)
    return np.inf if rule.exact else seconds / target.seconds(posterior)


def budget_of(rule: NUTS, posterior: Posterior, target: Target, attempt: Attempt) -> float:
    """Of leapfrog steps for one chain: a few seconds' worth, or else twice what a Gaussian would take."""
    usual = 2 ** half_orbit(target.root.shape[2])[0] * (attempt.warmup + rule.draws)
    affordable = attempt.seconds / target.seconds(posterior) * max(rule.draws / 1000, 1)
    return min(max(2 * usual, affordable), _most_steps(rule, posterior, target))


def judge_steps(drawn: Draws, cut_short: SetMask, final: bool) -> None:
    """Adds to the verdict on the chains. Until the `final` attempt, any doubt is worth another."""
    diverged = drawn.diagnostics["divergences"] = np.asarray(drawn.stats["diverging"].sum((1, 2))).astype(int)
    allowed = DIVERGENT_SHARE * drawn.stats["diverging"][0].size if final else 0
    drawn.status.flag(Code.POOR_DRAWS, diverged > allowed, lambda m: f"{diverged[m]} draws diverged. {advice()}")
    for member in np.flatnonzero(cut_short & ~drawn.status.ok).tolist():
        drawn.status.set(member, Code.POOR_DRAWS, f"{drawn.status.message[member]} Sampling used up its steps.")
    if not final:
        accepted = np.asarray(drawn.stats["acceptance_rate"].mean(2).min(1))
        drawn.status.flag(Code.POOR_DRAWS, accepted < LEAST_ACCEPTANCE, "Too few steps were accepted.")


def is_hopeless(rule: NUTS, posterior: Posterior, target: Target, drawn: Draws, number: int) -> SetMask:
    """Each attempt takes several times the steps of the last. Where those are costly, it needs a prospect."""
    steps = np.asarray(drawn.stats["n_steps"].mean((1, 2)))
    costly, poor = steps * target.seconds(posterior) > COSTLY_DRAW_SECONDS, HOPELESS_SHARE * rule.chains * rule.draws
    got_nowhere = ~(drawn.diagnostics["ess_bulk"].min(1) > poor) & (number > 0)
    return costly & got_nowhere | (steps * rule.draws > _most_steps(rule, posterior, target))
