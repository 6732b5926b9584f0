"""A problem that was planned on independent rows, with their covariance put in. The first gave its start and priors."""

from dataclasses import replace
from typing import cast

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxortho._data.dataset import Dataset, Pair
from jaxortho._data.row_cov import block_matrix, check_row_cov, linked_columns, linked_rows
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, concatenate
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import levenberg_marquardt, tolerance_on_sample
from jaxortho._model.constants import Constants
from jaxortho._model.likelihood import Surface
from jaxortho._model.linked import LINKS, TURN, Linked, with_links
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.array_types import Array, Floats, Position
from jaxortho._runtime.status import Code
from jaxortho._thresholds import MOST_BEND_SHARE

_BENDS = "The curve bends too much within the x errors for row_cov. Give the errors as shared=, or use ODR."


def with_row_cov(problem: Problem, data: Dataset, source: RowSource, least_squares: bool) -> Problem:
    """Of one data set. `source` has its rows in the model's units."""
    check_row_cov(data)
    surface, constants = problem.posterior.surface, problem.constants
    rows, links, index = linked_rows(data, constants.frame, concatenate(list(source.read())))
    extra = {}
    if not least_squares and _may_turn(surface, rows, links):
        rows, links, extra[TURN] = _turned(surface.noisy[0], surface.p, rows, links, len(index))
    columns = linked_columns(links, surface.noiseless) or (surface.p,)
    extra[LINKS] = block_matrix(links, columns, rows.size)
    constants = constants._replace(
        extra=constants.extra | {name: jnp.asarray(own[None]) for name, own in extra.items()}
    )
    posterior = replace(problem.posterior, likelihood=with_links(surface, columns))
    linked = replace(problem, posterior=posterior, constants=constants, status=problem.status.copy()).on_sample(rows)
    if least_squares:
        start = problem.optimum.position if problem.optimum else np.zeros((1, posterior.parameter_map.size))
        return replace(linked, optimum=levenberg_marquardt(linked, tolerance_on_sample(linked), start))
    if surface.curved and surface.noisy:
        start = np.zeros((1, posterior.parameter_map.size))
        share = linked.source.engine.map(_bend_share, posterior, (start, constants, rows), rows.size)
        linked.status.flag(Code.INEXACT, ~(share < MOST_BEND_SHARE), _BENDS)
    return linked


def _may_turn(surface: Surface, rows: Rows, links: dict[Pair, Array]) -> bool:
    """On a line all true points have one covariance, which no turn of the rows changes."""
    both = (
        not surface.curved and len(surface.noisy) == 1 and set(links) == {(j, j) for j in (*surface.noisy, surface.p)}
    )
    return both and not rows.cross


def _turned(x: int, y: int, rows: Rows, links: dict[Pair, Array], count: int) -> tuple[Rows, dict[Pair, Array], Floats]:
    """In the axes of x's covariance only y's errors are linked, which leaves an eighth of the work."""
    var, turn, real = np.array(rows.var), np.eye(rows.size), slice(count)
    sizes, turn[real, real] = scipy.linalg.eigh(
        links[x, x][real, real] + np.diag(var[0, x, real]), driver="evd", overwrite_a=True
    )
    of_y = turn.T @ (links[y, y] + np.diag(var[0, y])) @ turn
    var[0, x, real], var[0, y] = np.maximum(sizes, 0.0), of_y.diagonal()
    np.fill_diagonal(of_y, 0.0)
    return rows._replace(var=var), {(y, y): of_y}, turn


def _bend_share(posterior: Posterior, position: Position, constants: Constants, rows: Rows) -> Floats:
    """Of the variance of the rows' distances, on average."""
    surface, values = cast(Linked, posterior.likelihood), posterior.values(position, constants)
    rows = surface.scattered(values, rows, constants.frame)[0][1]
    _, (normal,) = surface.equation(values, rows.z, constants.frame)
    shares = surface.straightened(values, rows, constants.frame)[1] / (normal * normal * rows.var).sum(0)
    return jnp.average(shares, weights=rows.weight)
