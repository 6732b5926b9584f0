"""Remove the bias that is left when error bars carry news of the true values.

No population is then right for every row, and a line keeps a bias that more rows never remove. The
conditional score is free of it: given the true point, a row's distance from the line is independent of its
estimated true x, so their product has mean 0 whatever the population. One Newton step on those equations
moves the draws, and their sandwich covariance sets the spread.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, diagonal, lower_root, matvec, to_host
from jaxortho._errors import flag
from jaxortho._form import Constants, Density, places
from jaxortho._line import Line
from jaxortho._mode import by_differences
from jaxortho._point import describe
from jaxortho._problem import Problem
from jaxortho._rows import Rows
from jaxortho._target import Draws


def _score(density: Density, position: Array, constants: Constants, rows: Rows) -> tuple[tuple[Array, ...], None]:
    """The equations' values, derivative and covariance in standardised slopes, height and sigma**2."""
    form, frame, at_mode = density.form, constants.frame, density.values(position, constants)
    assert isinstance(form, Line)
    size = form.p + 1 + bool(form.scatter)

    def variance_of(values: dict[str, Array]) -> Array:
        return form.vertical(values, form.scattered(values, rows, frame)[0][1], frame)[1]

    gain = variance_of(at_mode | {"sigma": at_mode["sigma"] * 2**0.5}) - variance_of(at_mode)

    def equations(step: Array) -> tuple[Array, Array]:
        values = at_mode | {
            "beta": at_mode["beta"] + step[: form.p] * frame.spread[-1] / frame.spread[:-1],
            "height": at_mode["height"] + step[form.p] * frame.spread[-1],
            "sigma": at_mode["sigma"] * jnp.sqrt(1 + step[-1]),
        }
        distance, variance = form.vertical(values, rows, frame)[0], variance_of(values)
        true_x = jnp.concatenate([form.locate(values, rows, frame)[0][:-1], jnp.ones((1, rows.size))])
        weighted = true_x * (rows.weight / variance)
        score, cov = weighted @ distance, weighted @ true_x.T
        if form.scatter:
            score = jnp.append(score, (rows.weight * gain / variance * (distance**2 / variance - 1)).sum() / 2)
            cov = jax.scipy.linalg.block_diag(cov, (rows.weight * jnp.square(gain / variance)).sum() / 2)
        return score, cov

    (score, cov), (derivative, _) = by_differences(equations, jnp.zeros(size))
    return (score, derivative.T, cov), None


def debias(problem: Problem, centre: Array, root: Array, drawn: Draws) -> Draws:
    density, frame, p = problem.density, problem.constants.frame, problem.density.form.p
    score, derivative, cov = problem.table.total(
        _score, density, centre, problem.constants, width=4 * density.form.width
    )
    size = np.sqrt(diagonal(cov))
    inverse = (
        np.linalg.pinv(np.nan_to_num(derivative / size[..., None] / size[:, None])) / size[..., None] / size[:, None]
    )
    step = -matvec(inverse, score)
    where = places(density.shapes)
    moved = [*range(p), where["height"].start]
    units = frame.spread[:, -1:] / np.append(frame.spread[:, :-1], np.ones((len(step), 1)), 1)
    values, jacobian = describe(problem, centre)
    believed = lower_root(jacobian[:, moved] @ root / units[..., None])
    shift = abs(step[:, : p + 1] / np.sqrt(np.square(believed).sum(-1))).max(1)
    diagnostics = drawn.diagnostics | {"population_bias": shift}
    if problem.bias == "check":
        flag(
            drawn.trouble,
            ~(shift < 2),
            lambda m: (
                f"The error bars follow the values, and this population leaves a bias of {shift[m]:.1f} "
                'standard errors. Use population="auto".'
            ),
        )
        return drawn._replace(diagnostics=diagnostics)
    actual = lower_root(inverse[:, : p + 1] @ np.linalg.cholesky(cov + 1e-12 * cov * np.eye(len(cov[0]))))
    stretch = actual @ np.linalg.inv(believed)
    draws = np.array(to_host(drawn.values))
    away = (draws[..., moved] - values[:, None, None, moved]) / units[:, None, None]
    change = (away @ stretch.mT[:, None] - away + step[:, None, None, : p + 1]) * units[:, None, None]
    draws[..., moved] += change
    draws[..., where["intercept"].start] += change[..., p] - (change[..., :p] * frame.centre[:, None, None, :-1]).sum(
        -1
    )
    if density.form.scatter:
        sigma = where["sigma"].start
        draws[..., sigma] = np.sqrt(abs(draws[..., sigma] ** 2 + (step[:, -1] * values[:, sigma] ** 2)[:, None, None]))
    return drawn._replace(values=draws, diagnostics=diagnostics)
