"""Rules that give the maximum of a density, with the inverse of its curvature for the covariance."""

from dataclasses import dataclass

import numpy as np

from jaxortho._inference.mode import find_mode
from jaxortho._inference.outcome import Outcome, at_optimum
from jaxortho._inference.problem import Problem
from jaxortho._parameters.needs import Needs
from jaxortho._rules.rule import CalibratedRule, Run
from jaxortho._runtime.arrays import inverse_root
from jaxortho._thresholds import MODE_AS_AN_ANSWER


@dataclass(frozen=True)
class MAP(CalibratedRule):
    """The mode of the posterior, with standard errors from its curvature. `calibrate` is as for `NUTS`."""

    @property
    def needs(self) -> Needs:
        return Needs(self.name, priors=True)

    def describe(self) -> str:
        return "The posterior's mode, with standard errors from its curvature."

    def solve(self, problem: Problem, run: Run) -> Outcome:
        return _at_the_maximum(problem)


@dataclass(frozen=True)
class MLE(CalibratedRule):
    """Maximum likelihood, with the true points integrated out. `calibrate` is as for `NUTS`."""

    @property
    def needs(self) -> Needs:
        return Needs(self.name)

    def describe(self) -> str:
        return "Maximum likelihood, with standard errors from its curvature."

    def solve(self, problem: Problem, run: Run) -> Outcome:
        return _at_the_maximum(problem)


def _at_the_maximum(problem: Problem) -> Outcome:
    mode = find_mode(problem, MODE_AS_AN_ANSWER)
    outcome = at_optimum(problem, mode, inverse_root(mode.local.hessian))
    standardising = problem.constants.count * np.log(problem.constants.frame.spread[:, _modelled(problem)]).sum(1)
    return outcome._replace(diagnostics={"log_density": -mode.local.value - standardising})


def _modelled(problem: Problem) -> list[int]:
    likelihood = problem.posterior.likelihood
    return [
        *(likelihood.noisy if likelihood.population.components else ()),
        *range(likelihood.p, likelihood.p + likelihood.q),
    ]
