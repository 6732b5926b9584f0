"""Rules that give one answer with standard errors: MAP, MLE, ODR and OLS."""

import jax
import numpy as np
import scipy.special

from jaxortho._arrays import Array, diagonal, inverse_root, scaled_eigh
from jaxortho._errors import flag
from jaxortho._form import Constants, Density, places
from jaxortho._line import CHART
from jaxortho._newton import Optimum
from jaxortho._parameters import element_names
from jaxortho._problem import Anchor, Outcome, Problem
from jaxortho._rules import ODR, LeastSquares
from jaxortho._signal import flag_without_signal
from jaxortho._space import LOC
from jaxortho._squares import solve_squares

_INTERNAL = {"height": "intercept", "offset": "intercept"}
# A chi-square is rejected beyond this p-value, if the rows also scatter this many times as far as their bars.
_REJECTED, _MISFIT = 0.001, 1.1


def _describe(density: Density, position: Array, constants: Constants) -> tuple[Array, Array]:
    jacobian, values = jax.jacfwd(lambda at: (density.flat_values(at, constants),) * 2, has_aux=True)(position)
    return values, jacobian


def describe(problem: Problem, position: Array) -> tuple[Array, Array]:
    """The parameters' values at `position`, and their Jacobian."""
    engine = problem.table.engine.for_work(problem.members)
    return engine.map(_describe, problem.density, (position, problem.constants), 1)


def flag_failures(trouble: Array, density: Density, optimum: Optimum) -> None:
    """Say why an optimum cannot be trusted."""
    local, straight = optimum.local, not density.form.curved
    flag(
        trouble,
        ~local.finite,
        "The model or its derivatives are not finite at the start. Try another start, or bounds that keep it valid.",
    )
    eigenvalues, axes = scaled_eigh(local.hessian if local.squares is None else local.squares)
    flat = abs(eigenvalues) < (1e-9 if local.squares is None and density.form.scatter is None else 1e-13)

    def unidentified(member: int) -> str:
        size = np.sqrt(abs(local.hessian if local.squares is None else local.squares)[member].diagonal())
        involved = (abs(axes[member][:, flat[member]]) * np.where(size > 0, size, 1.0)[:, None] > 1e-3).any(1)
        names = density.space.per_position(
            lambda slot, i: "beta" if straight and slot.name in CHART[:2] else element_names(slot.name, slot.shape)[i]
        )
        shown = dict.fromkeys(_INTERNAL.get(name, name) if straight else name for name in names[involved])
        return (
            f"Not identified: {', '.join(shown)}. Here the fit is the same for a range of values. "
            "Fix one of them, simplify the model, or try another start. If x lies far from 0, subtract its middle."
        )

    flag(trouble, flat.any(1), unidentified)
    flag(trouble, ~optimum.converged, "The search for the optimum did not converge. Try another start, or bounds.")
    saddle = (eigenvalues[:, 0] < -1e-6) & ~optimum.at_bound.any(1)
    flag(trouble, saddle, "The search ended on a saddle, not an optimum. Try another start.")


def anchor_at(problem: Problem, optimum: Optimum, root: Array) -> Anchor:
    position = optimum.position + optimum.step
    values, jacobian = describe(problem, position)
    values = np.where(optimum.local.finite[:, None], values, np.nan)
    return Anchor(position, root, values, jacobian, np.sqrt(np.square(jacobian @ root).sum(-1)), optimum.local.finite)


def _outcome(problem: Problem, optimum: Optimum, root: Array) -> Outcome:
    trouble, anchor = problem.trouble.copy(), anchor_at(problem, optimum, root)
    flag_failures(trouble, problem.density, optimum)
    spread = anchor.jacobian @ root
    return Outcome(anchor.values, trouble, {}, spread @ spread.mT, np.full(problem.members, np.inf), anchor=anchor)


def at_mode(problem: Problem, mode: Optimum) -> Outcome:
    outcome = _outcome(problem, mode, inverse_root(mode.local.hessian))
    standardising = problem.constants.count * np.log(problem.constants.frame.spread[:, _modelled(problem)]).sum(1)
    return outcome._replace(diagnostics={"log_density": -mode.local.value - standardising})


def _modelled(problem: Problem) -> list[int]:
    form = problem.density.form
    return [*(form.noisy if form.components else ()), *range(form.p, form.p + form.q)]


def least_squares(problem: Problem, rule: LeastSquares) -> Outcome:
    density, constants = problem.density, problem.constants
    optimum = solve_squares(problem)
    local, unit = optimum.local, constants.extra["unit"]
    convention = rule.stderr if isinstance(rule, ODR) else "scaled"
    chi2 = np.maximum(2 * local.value + (local.gradient * optimum.step).sum(1), 0.0)
    freedom = constants.count * max(density.form.q, 1) - density.space.size
    # ODRPACK counts rows, not responses.
    odrpack = isinstance(rule, ODR) and convention == "scaled"
    variance = chi2 / (constants.count - density.space.size if odrpack else freedom)
    slot, sigma = density.space.slots[-1], places(density.shapes)["sigma"].start
    estimated = slot.kinds == ("estimated",)
    trusted = convention == "absolute" or not (estimated or odrpack)
    if trusted:
        held = constants.table[:, LOC, -1] if density.form.scatter and not estimated else 1.0
        factor = np.square(held / unit)
    else:
        factor = variance
    root = inverse_root(local.squares)
    if convention == "calibrated":
        # The noise in the adjusted points makes the Gauss-Newton matrix larger than the Hessian.
        inverse = inverse_root(local.hessian)
        sandwich = inverse @ inverse.mT @ local.squares @ root
        root = np.where(optimum.at_bound.any(1)[:, None, None], root, sandwich)
    outcome = _outcome(problem, optimum, root * np.sqrt(factor)[:, None, None])
    flag_without_signal(outcome.trouble, problem, optimum, root * np.sqrt(np.maximum(factor, variance))[:, None, None])
    if estimated:
        outcome.values[:, sigma] = np.sqrt(variance) * unit
        outcome.cov[:, sigma, sigma] = variance * unit**2 / (2 * freedom)
    chi2 = chi2 * unit**2
    diagnostics = {"chi2": chi2, "dof": freedom, "exact": variance < 1e-28}
    if density.form.scatter in ("errors", None):
        diagnostics |= {"mswd": chi2 / freedom, "p_value": scipy.special.chdtrc(freedom, chi2)}
        diagnostics["exact"] = np.zeros(problem.members, bool)
        if convention == "absolute":
            mswd = diagnostics["mswd"] / factor / unit**2
            message = (
                "The rows scatter more than their error bars allow (MSWD {:.3g}), so errors that trust those bars are "
                "too small. Use NUTS, which fits intrinsic scatter, or ODR's default errors."
            )
            rejected = (scipy.special.chdtrc(freedom, mswd * freedom) < _REJECTED) & (mswd > _MISFIT**2)
            flag(outcome.trouble, rejected, lambda member: message.format(mswd[member]))
    assert outcome.anchor is not None
    usable = outcome.anchor.usable & (variance > 1e-26)  # less is rounding
    anchor = outcome.anchor._replace(values=outcome.values, errors=np.sqrt(diagonal(outcome.cov)), usable=usable)
    return outcome._replace(diagnostics=diagnostics, freedom=outcome.freedom if trusted else freedom, anchor=anchor)
