"""The bias that is left when error bars carry news of the true values: no population is then right for every row.

On a line it is removed. Given the true point, a row's distance from the line is independent of its estimated true x,
so their product has mean 0 whatever the population. One Newton step on those equations, the conditional score, moves
the answer, and their sandwich covariance sets its spread. Elsewhere the bias is only sized, and judged.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, diagonal, inverse_root, lower_root, matvec, outer, to_host
from jaxortho._errors import flag
from jaxortho._form import Constants, Density, Frame, places, response_term, shares
from jaxortho._line import Line
from jaxortho._mode import by_differences
from jaxortho._newton import Optimum
from jaxortho._point import describe
from jaxortho._problem import Outcome, Problem
from jaxortho._projection import partials
from jaxortho._rows import Rows
from jaxortho._space import Values
from jaxortho._target import whitening


def debias(problem: Problem, mode: Optimum, outcome: Outcome) -> Outcome:
    if not (problem.bias and mode.local.finite.any()):
        return outcome
    return (_corrected if problem.bias == "correct" else _judged)(problem, mode, outcome)


def _equations(form: Line, values: Values, rows: Rows, frame: Frame, gain: Array) -> tuple[Array, Array]:
    """For the slopes, the height and sigma**2: their sums and covariance."""
    parts = [(share, *form.vertical(values, own, frame)) for share, own in form.scattered(values, rows, frame)]
    chances = shares([(share, *response_term(distance, variance, None)) for share, distance, variance in parts])
    _, (distance, *_), variances = zip(*parts)
    pull = distance * sum(chance / variance for chance, variance in zip(chances, variances))
    excess = sum(chance * (distance**2 / variance - 1) / variance for chance, variance in zip(chances, variances))
    true_x = jnp.vstack([form.locate(values, rows, frame)[0][:-1], jnp.ones(rows.size)])
    each = jnp.vstack([true_x * pull, gain * excess / 2])
    if form.outliers:
        return each @ rows.weight, (each * rows.weight) @ each.T
    scatter = (rows.weight * jnp.square(gain / variances[0])).sum() / 2
    return each @ rows.weight, jax.scipy.linalg.block_diag((true_x * rows.weight / variances[0]) @ true_x.T, scatter)


def _score(
    density: Density, position: Array, sigma: Array, constants: Constants, rows: Rows
) -> tuple[tuple[Array, ...], None]:
    """The equations' values, derivative and covariance in standardised slopes, height and sigma**2."""
    form, frame, at_mode = density.form, constants.frame, density.values(position, constants) | {"sigma": sigma}
    assert isinstance(form, Line)
    size = form.p + 1 + bool(form.scatter)

    def variance_of(values: Values) -> Array:
        return form.vertical(values, form.scattered(values, rows, frame)[0][1], frame)[1]

    gain = variance_of(at_mode | {"sigma": sigma * 2**0.5}) - variance_of(at_mode)

    def equations(step: Array) -> tuple[Array, Array]:
        values = at_mode | {
            "beta": at_mode["beta"] + step[: form.p] * frame.spread[-1] / frame.spread[:-1],
            "height": at_mode["height"] + step[form.p] * frame.spread[-1],
            "sigma": sigma * jnp.sqrt(1 + step[-1]),
        }
        score, cov = _equations(form, values, rows, frame, gain)
        return score[:size], cov[:size, :size]

    (score, cov), (derivative, _) = by_differences(equations, jnp.zeros(size))
    return (score, derivative.T, cov), None


def _newton_step(problem: Problem, position: Array, sigma: Array) -> tuple[Array, Array]:
    """The step that solves the equations, and the root of its covariance."""
    density = problem.density
    arguments = position, sigma, problem.constants
    score, derivative, cov = problem.table.total(_score, density, *arguments, width=4 * density.form.width)
    identity, usable = np.eye(len(cov[0])), (diagonal(cov) > 0).all(1) & np.isfinite(cov.sum((1, 2)))
    cov = np.where(usable[:, None, None], cov * (1 + 1e-12 * identity), identity)
    scattered, sizes = bool(density.form.scatter), np.sqrt(outer(diagonal(cov), diagonal(cov)))
    if scattered:
        derivative = np.array(derivative)
        derivative[:, -1, -1] = -cov[:, -1, -1]  # its mean: the observed one passes 0 where the bars are too large
    inverse = np.linalg.pinv(np.nan_to_num(derivative / sizes)) / sizes
    step = -matvec(inverse, score)
    if scattered:
        # Where sigma**2 would fall below 0, its own equation gives way.
        step -= inverse[..., -1] * (np.minimum(step[:, -1] + 1, 0.0) / inverse[:, -1, -1])[:, None]
    return step, inverse @ np.linalg.cholesky(cov)


def _standard_line(density: Density, frame: Frame, size: int) -> tuple[Array, Array]:
    """From a change in all `size` parameters to that in the standardised slopes and height, and back."""
    where, ones = places(density.shapes), np.ones((len(frame.spread), 1))
    units = frame.spread[:, -1:] / np.hstack([frame.spread[:, :-1], ones])
    chosen = np.eye(size)[[*range(density.form.p), where["height"].start]]
    outward = chosen.T * units[:, None]
    outward[:, where["intercept"].start] = units * np.hstack([-frame.centre[:, :-1], ones])
    return chosen / units[..., None], outward


def _corrected(problem: Problem, mode: Optimum, outcome: Outcome) -> Outcome:
    density, line = problem.density, slice(problem.density.form.p + 1)
    at = places(density.shapes)["sigma"].start
    centre, jacobian = describe(problem, mode.position)
    spread, size = jacobian @ whitening(density, mode.local.hessian, problem.constants.count), centre.shape[1]
    doubt = np.linalg.norm(spread[:, at], axis=1)
    sigma = np.maximum(centre[:, at], 0.3 * doubt)  # the step in sigma**2 is a factor, so it cannot start from 0
    step, actual = _newton_step(problem, mode.position, sigma)
    inward, outward = _standard_line(density, problem.constants.frame, size)
    believed = lower_root(inward @ spread)
    stretch = outward @ (lower_root(actual[:, line]) @ np.linalg.inv(believed) @ inward - inward)
    values = to_host(outcome.values).reshape(len(step), -1, size)
    values = values + (values - centre[:, None]) @ stretch.mT + matvec(outward, step[:, line])[:, None]
    # Near 0, sigma's bias is lost in its width, and moving its draws would cut them off.
    change = np.where(sigma > 5 * doubt, sigma**2 * step[:, -1], 0.0)
    values[..., at] = np.sqrt(np.maximum(values[..., at] ** 2 + change[:, None], 0.0))
    stretch += np.eye(size)
    shift = abs(step[:, line] / np.linalg.norm(believed, axis=-1)).max(1)
    return outcome._replace(
        values=values.reshape(outcome.values.shape),
        cov=None if outcome.cov is None else stretch @ outcome.cov @ stretch.mT,
        diagnostics=outcome.diagnostics | {"population_bias": shift},
    )


def _pull(density: Density, position: Array, constants: Constants, rows: Rows) -> tuple[Array, None]:
    """What the population's errors add to the gradient of the log density, to first order.

    The fit weighs each row's `true - expected` x by some h(x). By Stein's identity, that has the mean of
    `(x - expected) * h - variance * dh/dx`, in which the true x does not appear.
    """
    form, frame, values = density.form, constants.frame, density.values(position, constants)
    noisy, var = np.array(form.noisy), form.scattered(values, rows, frame)[0][1].var * jnp.ones(rows.size)
    blind = Rows(rows.z, rows.var.at[form.p :].add(1e8), {}, rows.weight)
    doubt = var[noisy] / (1 + var[noisy])  # about the variance of a true x, given the measured one

    def sums(shift: Array) -> tuple[Array, Array]:
        expected = form.locate(values, blind._replace(z=rows.z.at[noisy].add(shift[:, None])), frame)[0][: form.p]
        slopes = jnp.array(partials(lambda x: form.response(values, x, frame), list(expected))[1])[noisy]
        weight = slopes * rows.weight / (var[form.p :] + (slopes * slopes * doubt[:, None]).sum(0))
        _, back = jax.vjp(lambda at: jnp.stack(form.response(density.values(at, constants), expected, frame)), position)
        drawn = ((rows.z[noisy] - expected[noisy])[:, None] * weight).sum(0)
        (found,) = jax.vmap(back)(jnp.concatenate([drawn[None], var[noisy, None] * weight]))
        return found[0], found[1:]

    (drawn, _), (_, change) = by_differences(sums, jnp.zeros(len(noisy)))
    return drawn - jnp.trace(change), None


def _judged(problem: Problem, mode: Optimum, outcome: Outcome) -> Outcome:
    density, root = problem.density, inverse_root(mode.local.hessian)
    pull = problem.table.total(_pull, density, mode.position, problem.constants, width=4 * density.form.width)
    spread = describe(problem, mode.position)[1][:, density.estimated] @ root
    bias = np.nan_to_num(abs(matvec(spread, matvec(root.mT, pull))) / np.linalg.norm(spread, axis=-1)).max(1)
    advice = "Leave out the rows with the largest bars."
    if isinstance(density.form, Line) and problem.sample.limit is None:
        advice = 'Use population="auto", without options for the line\'s own parameters.'
    cause = "The error bars follow the values, and that leaves a bias of roughly {:.0f} standard errors. "
    flag(outcome.trouble, bias > 1, lambda m: cause.format(bias[m]) + advice)
    return outcome._replace(diagnostics=outcome.diagnostics | {"remaining_bias": bias})
