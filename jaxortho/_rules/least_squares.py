"""The rules of least squares, and their conventions for standard errors.

With the Gauss-Newton matrix G, the Hessian H and s**2 = chi2 / dof, the covariance (parameters, parameters) is

    "calibrated"  s**2 inv(H) G inv(H)
    "scaled"      s**2 inv(G)            (Boggs et al. 1992)
    "absolute"    inv(G)                 (York et al. 2004)
"""

from dataclasses import dataclass

import numpy as np
import scipy.special

from jaxortho._inference.no_signal import flag_without_signal
from jaxortho._inference.outcome import Outcome, at_optimum
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import solve_squares
from jaxortho._parameters.needs import Needs
from jaxortho._rules.rule import CalibratedRule, Rule, Run
from jaxortho._runtime.arrays import diagonal, inverse_root
from jaxortho._runtime.exceptions import require, require_choice
from jaxortho._runtime.status import Code
from jaxortho._thresholds import BARS_REJECTED_MISFIT, BARS_REJECTED_P

_STDERR = {
    "calibrated": "with the second-order term, scaled by the residuals unless sigma is known",
    "scaled": "first order, scaled by the residuals (as in ODRPACK)",
    "absolute": "first order, from the error bars alone (as in York's method)",
}


@dataclass(frozen=True)
class ODR(CalibratedRule):
    """Least squares of the orthogonal distances, weighted by the errors.

    Args:
        stderr: `"calibrated"` (scaled, with the second-order term that ODRPACK drops), `"scaled"`
            (ODRPACK's `sd_beta`) or `"absolute"` (York's and ISO's, which trust the error bars).
        calibrate: `False` keeps `"calibrated"` errors from widening where the rows stray from the model.
    """

    stderr: str = "calibrated"

    def __post_init__(self) -> None:
        require_choice("stderr", self.stderr, ("calibrated", "scaled", "absolute"))
        super().__post_init__()
        defined = self.stderr == "calibrated" or self.calibrate in ("auto", False)
        require(defined, f"stderr={self.stderr!r} is another tool's convention, which calibrate=True would break.")

    @property
    def needs(self) -> Needs:
        return Needs(self.name, distances=True)

    @property
    def trusts_bars(self) -> bool:
        return self.stderr == "absolute"

    def calibrates(self, by_default: bool) -> bool:
        return self.stderr == "calibrated" and super().calibrates(by_default)

    def describe(self) -> str:
        return f"Least squares of orthogonal distances. Standard errors: {_STDERR[self.stderr]}."

    def solve(self, problem: Problem, run: Run) -> Outcome:
        return _least_squares(problem, self.stderr)


@dataclass(frozen=True)
class OLS(Rule):
    """Least squares in y alone, weighted by `y_err`, with the classical standard errors."""

    @property
    def needs(self) -> Needs:
        return Needs(self.name, distances=True, exact_x=True)

    def describe(self) -> str:
        return "Least squares in y, with the classical standard errors."

    def details(self) -> list[str]:
        return ["Every x is exact, so the distance is vertical."]

    def solve(self, problem: Problem, run: Run) -> Outcome:
        return _least_squares(problem, "classical")


def _least_squares(problem: Problem, convention: str) -> Outcome:
    posterior, constants = problem.posterior, problem.constants
    optimum = solve_squares(problem)
    local, unit = optimum.local, constants.extra["unit"]

    chi2 = np.maximum(2 * local.value + (local.gradient * optimum.step).sum(1), 0.0)
    size = posterior.of_surface.sum()  # a shared error adds a residual with each parameter
    freedom = constants.count * max(posterior.likelihood.q, 1) - size
    # ODRPACK counts rows, not responses.
    odrpack = convention == "scaled"
    variance = chi2 / (constants.count - size if odrpack else freedom)
    slot, sigma = posterior.parameter_map.scatter, posterior.scatter_place.start
    assert slot is not None
    estimated = slot.kinds == ("estimated",)
    trusted = convention == "absolute" or not (estimated or odrpack)
    if trusted:
        held = (
            posterior.parameter_map.held_value(slot, constants.parameter_table)
            if posterior.likelihood.noise.scatter and not estimated
            else 1.0
        )
        factor = np.square(held / unit)
    else:
        factor = variance
    root = inverse_root(local.guide)
    if convention == "calibrated":
        # The noise in the adjusted points makes the Gauss-Newton matrix larger than the Hessian.
        inverse = inverse_root(local.hessian)
        sandwich = inverse @ inverse.mT @ local.guide @ root
        root = np.where(optimum.at_bound[..., None].any(1, keepdims=True), root, sandwich)
    outcome = at_optimum(problem, optimum, root * np.sqrt(factor)[:, None, None])
    assert outcome.anchor is not None and outcome.cov is not None
    flag_without_signal(outcome.status, problem, optimum, root * np.sqrt(np.maximum(factor, variance))[:, None, None])
    if estimated:
        outcome.values[:, sigma] = np.sqrt(variance) * unit
        outcome.cov[:, sigma, sigma] = variance * unit**2 / (2 * freedom)
    chi2 = chi2 * unit**2
    diagnostics = {"chi2": chi2, "dof": freedom, "exact": variance < 1e-28}
    if posterior.likelihood.noise.scatter in ("errors", None):
        diagnostics |= {"mswd": chi2 / freedom, "p_value": scipy.special.chdtrc(freedom, chi2)}
        diagnostics["exact"] = np.zeros(problem.member_count, bool)
        if convention == "absolute":
            mswd = diagnostics["mswd"] / factor / unit**2
            message = (
                "The rows scatter more than their error bars allow (MSWD {:.3g}), so errors that trust those bars are "
                "too small. Use NUTS, which fits intrinsic scatter, or ODR's default errors."
            )
            rejected = (scipy.special.chdtrc(freedom, mswd * freedom) < BARS_REJECTED_P) & (
                mswd > BARS_REJECTED_MISFIT**2
            )
            outcome.status.flag(Code.BARS_REJECTED, rejected, lambda member: message.format(mswd[member]))
    usable = outcome.anchor.usable & (variance > 1e-26)  # less is rounding
    anchor = outcome.anchor._replace(values=outcome.values, errors=np.sqrt(diagonal(outcome.cov)), usable=usable)
    return outcome._replace(diagnostics=diagnostics, freedom=outcome.freedom if trusted else freedom, anchor=anchor)
