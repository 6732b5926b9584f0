"""Rules that give one answer with standard errors: MAP, MLE, ODR and OLS."""

import jax
import numpy as np
import scipy.special

from jaxortho._arrays import Array, inverse_root, put, scaled_eigh, take
from jaxortho._errors import flag
from jaxortho._form import Constants, Density, Frame, places
from jaxortho._line import CHART
from jaxortho._mode import find_mode
from jaxortho._newton import Local, Optimum, minimise
from jaxortho._parameters import element_names
from jaxortho._problem import Outcome, Problem
from jaxortho._progress import stage
from jaxortho._rows import Rows
from jaxortho._rules import ODR, LeastSquares
from jaxortho._space import LOC
from jaxortho._table import Table


def _describe(density: Density, position: Array, constants: Constants) -> tuple[Array, Array]:
    jacobian, values = jax.jacfwd(lambda at: (density.flat_values(at, constants),) * 2, has_aux=True)(position)
    return values, jacobian


def describe(problem: Problem, position: Array) -> tuple[Array, Array]:
    """The parameters' values at `position`, and their Jacobian."""
    engine = problem.table.engine.for_work(problem.members)
    return engine.map(_describe, problem.density, (position, problem.constants), 1)


def _squares(density: Density, position: Array, constants: Constants, rows: Rows) -> tuple[Local, None]:
    """Half the sum of squares. The adjusted points are found row by row, so the cost is linear in N."""
    form, frame = density.form, constants.frame
    foot = form.foot(density.values(position, constants), rows, frame)

    def half_sum(position: Array) -> tuple[Array, Array]:
        residuals, squares = form.residuals(density.values(position, constants), rows, frame, foot)
        return 0.5 * (rows.weight * squares).sum(), residuals

    def gradient(position: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (value, residuals), slope = jax.value_and_grad(half_sum, has_aux=True)(position)
        return (slope, residuals), (value, slope)

    directions = np.eye(len(position))
    (hessian, jacobian), (value, slope) = jax.vmap(
        lambda direction: jax.jvp(gradient, (position,), (direction,), has_aux=True)[1:], out_axes=(0, None)
    )(directions)
    squares = (jacobian * rows.weight).reshape(len(position), -1) @ jacobian.reshape(len(position), -1).T
    return Local(value, slope, (hessian + hessian.T) / 2, squares), None


def solve_squares(problem: Problem, tolerance: float = 1e-8, start: Array = None) -> Optimum:
    """`tolerance` is in standard errors."""
    optimum, form = _levenberg_marquardt(problem, tolerance, start), problem.density.form
    failed = np.flatnonzero(~optimum.converged)
    if not (len(failed) and form.noisy and form.q):
        return optimum
    # Far from the answer, adjusted points can jump along the curve. Come closer first, with x held still.
    again = problem.take(failed)
    shrink = np.where(np.arange(form.p + form.q) < form.p, 1e8, 1.0)[None]
    still = Frame(0 * shrink, shrink, None).standardise(again.sample)._replace(z=again.sample.z)
    start = _levenberg_marquardt(again.on_sample(still), 1e-3, None).position
    second = _levenberg_marquardt(again, tolerance, start)
    found = np.flatnonzero(second.converged)
    return put(optimum, failed[found], take(second, found), problem.members) if len(found) else optimum


def _levenberg_marquardt(problem: Problem, tolerance: float, start: Array) -> Optimum:
    """On the sample, then on all rows."""
    density, constants = problem.density, problem.constants
    stage("least squares")
    box = density.space.box(constants.table)

    def run(table: Table, start: Array, tolerance: Array) -> Optimum:
        def evaluate(position: Array, members: Array) -> Local:
            everyone = len(members) == problem.members
            own, rows = (constants, table) if everyone else (take(constants, members), table.take(members))
            return rows.total(_squares, density, position, own, width=density.space.size)

        def precision(value: Array, members: Array) -> tuple[Array, Array]:
            count = constants.count[members]
            unit = 2 * value / count + 1e-26 * count
            return unit, unit * tolerance[members] ** 2 + 1e-31 * count

        return minimise(evaluate, start, box, precision, iterations=1000)

    start = np.zeros((problem.members, density.space.size)) if start is None else start
    if (problem.rows > problem.sample.size).any():
        start = run(Table.of(problem.sample, problem.table.engine), start, np.sqrt(constants.count) * 1e-4).position
    # The last step is not evaluated. With many rows the curvature hardly changes over a longer one.
    return run(problem.table, start, np.maximum(tolerance, np.minimum(tolerance * constants.count / 10, 1e-3)))


def flag_failures(trouble: Array, density: Density, optimum: Optimum) -> None:
    """Say why an optimum cannot be trusted."""
    local = optimum.local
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
            lambda slot, i: "beta" if slot.name in CHART[:2] else element_names(slot.name, slot.shape)[i]
        )
        shown = dict.fromkeys("intercept" if name in ("height", "offset") else name for name in names[involved])
        return (
            f"Not identified: {', '.join(shown)}. Here the fit is the same for a range of values. "
            "Fix one of them, simplify the model, or try another start."
        )

    flag(trouble, flat.any(1), unidentified)
    flag(
        trouble,
        ~optimum.converged,
        "The search for the optimum did not converge. Try another start, or bounds.",
    )
    saddle = (eigenvalues[:, 0] < -1e-6) & ~optimum.at_bound.any(1)
    flag(trouble, saddle, "The search ended on a saddle, not an optimum. Try another start.")


def _outcome(problem: Problem, optimum: Optimum, root: Array) -> Outcome:
    density, trouble = problem.density, problem.trouble.copy()
    flag_failures(trouble, density, optimum)
    values, jacobian = describe(problem, optimum.position + optimum.step)
    values = np.where(optimum.local.finite[:, None], values, np.nan)
    spread = jacobian @ root
    return Outcome(values, trouble, {}, spread @ spread.mT, np.full(problem.members, np.inf))


def optimise(problem: Problem) -> Outcome:
    mode = find_mode(problem, 1e-6)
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
    if estimated:
        outcome.values[:, sigma] = np.sqrt(variance) * unit
        outcome.cov[:, sigma, sigma] = variance * unit**2 / (2 * freedom)
    chi2 = chi2 * unit**2
    diagnostics = {"chi2": chi2, "dof": freedom, "exact": variance < 1e-28}
    if density.form.scatter in ("errors", None):
        diagnostics |= {"mswd": chi2 / freedom, "p_value": scipy.special.chdtrc(freedom, chi2)}
        diagnostics["exact"] = np.zeros(problem.members, bool)
    return outcome._replace(diagnostics=diagnostics, freedom=outcome.freedom if trusted else freedom)
