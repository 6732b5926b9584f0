"""What all samplers share: the mode, whitening, stand-ins for many rows, and the verdict on chains."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from jaxortho._inference.diagnostics import verdict_on_chains
from jaxortho._inference.mode import find_mode
from jaxortho._inference.newton import Optimum
from jaxortho._inference.outcome import Outcome, anchor_at, without_fitting
from jaxortho._inference.problem import Problem
from jaxortho._inference.stand_in_choice import Effort
from jaxortho._inference.stand_ins import draw_with_stand_ins, whitened
from jaxortho._inference.target import Draws, Target, unsampled_root, values_at
from jaxortho._inference.verdicts import flag_failures
from jaxortho._model.posterior import Posterior
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.needs import Needs
from jaxortho._rules.rule import CalibratedRule, Run
from jaxortho._runtime.array_types import Array, Floats, Indices
from jaxortho._runtime.arrays import put, take
from jaxortho._runtime.engine import Engine
from jaxortho._thresholds import MODE_FOR_SAMPLING


@dataclass(frozen=True)
class Sampler(CalibratedRule):
    """A new sampler gives `draw`, `draw_shape` and `describe`."""

    rests_on_the_mode: ClassVar[bool] = False  # otherwise its own diagnostics judge it, wherever it started

    def draw(self, posterior: Posterior, target: Target, run: Run) -> Draws:
        """From `whitened_log_density`, which is near a standard normal, for each of the target's data sets."""
        raise NotImplementedError

    @property
    def passes(self) -> int:
        """About how often it reads the rows, which tells whether a stand-in for them pays. With 0 none is tried."""
        return 0

    @property
    def needs(self) -> Needs:
        # A mixture that follows is an approximation, and calibrate=False promises the posterior itself.
        return Needs(
            self.name, priors=True, unbounded=True, every_parameter=not self.calibrate, exact_density=not self.passes
        )

    def effort(self, problem: Problem) -> Effort:
        allowed = Shortcut.POLYNOMIALS in problem.posterior.likelihood.shortcuts
        return Effort(self.passes * allowed, math.prod(self.draw_shape))

    def mode(self, problem: Problem, engine: Engine) -> Optimum:
        return find_mode(problem, MODE_FOR_SAMPLING)

    def solve(self, problem: Problem, run: Run) -> Outcome:
        posterior, mode, failures = problem.posterior, self.mode(problem, run.engine), problem.status.copy()
        flag_failures(failures, posterior, mode)
        finite = np.flatnonzero(mode.local.finite)
        if not len(finite):
            return without_fitting(replace(problem, status=failures, no_answer=~failures.ok), self.draw_shape)

        def draw(target: Target, members: Indices) -> Draws:
            return self.draw(posterior, target, run.take(finite[members]))

        target, bend = whitened(problem, mode)
        own_mode, whole, bend = take((mode, target, bend), finite)
        drawn = draw_with_stand_ins(problem.take(finite), own_mode, whole, bend, draw, self.effort(problem))
        drawn, status = put(None, finite, drawn, problem.member_count), problem.status.copy()
        status.adopt(failures, ~mode.local.finite | self.rests_on_the_mode)
        status.adopt(drawn.status)
        anchor = anchor_at(problem, mode, target.root)
        outcome = Outcome(drawn.values, status, drawn.diagnostics, stats=drawn.stats, anchor=anchor)
        following = unsampled_root(posterior, mode.local.hessian, anchor.jacobian)
        unsampled = problem.unsampled if following is None else following
        return outcome._replace(sampled=(target, drawn.z), unsampled=unsampled)


def judged_chains(engine: Engine, posterior: Posterior, target: Target, z: Floats, stats: dict[str, Array]) -> Draws:
    """Markov chains z, (data sets, chains, draws, sampled), with their values, diagnostics and verdict."""
    values = values_at(engine, posterior, target, z)
    return Draws(z, values, stats, *verdict_on_chains(posterior, values))
