"""A row's columns as one Gaussian, for readings that are not all densities: limits on x, and errors linked across rows.

Under a population's component (m, P) and a surface y = height + slopes . x, the columns have

    mean = (m, height + slopes . m),      cov = [[P, P slopes], [slopes' P, slopes' P slopes]] + T.

Entries are arrays of (components, rows), or shorter ones that broadcast.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxortho._data.rows import Rows
from jaxortho._model.gaussian_sums import Term
from jaxortho._model.orthant import log_orthant
from jaxortho._model.population import Gaussians
from jaxortho._model.row_matrices import LOG_TWO_PI, Factor, Vector, dot, error_matrix
from jaxortho._runtime.array_types import Numbers, OverRows


class Joint(NamedTuple):
    columns: list[int]
    mean: list[Numbers]
    cov: list[list[Numbers]]

    @staticmethod
    def of_x(population: Gaussians, noisy: tuple[int, ...]) -> "Joint":
        return Joint(list(noisy), list(population.mean), [list(row) for row in population.cov])

    def with_y(self, column: int, height: Numbers, slopes: Vector) -> "Joint":
        lean = [dot(row, slopes) for row in self.cov]
        cov = [*([*row, own] for row, own in zip(self.cov, lean)), [*lean, dot(lean, slopes)]]
        return Joint([*self.columns, column], [*self.mean, height + dot(self.mean, slopes)], cov)

    def only(self, columns: Sequence[int]) -> "Joint":
        index = [self.columns.index(column) for column in columns]
        return Joint(list(columns), [self.mean[i] for i in index], [[self.cov[i][j] for j in index] for i in index])

    def given_all_but(self, columns: Sequence[int], z: OverRows) -> tuple[Numbers, Numbers, "Joint"]:
        """The determinant and the exponent of the other columns' density at z, and these columns given those."""
        known = [column for column in self.columns if column not in columns]
        (_, mean, cov), size = self.only([*known, *columns]), len(known)
        if not known:
            return 1.0, 0.0, Joint(list(columns), mean, cov)
        factor = Factor([row[:size] for row in cov[:size]])
        away = factor.reduce([z[column] - own for column, own in zip(known, mean)])
        leans = [factor.reduce(row[:size]) for row in cov[size:]]
        mean = [own + factor.inner(lean, away) for own, lean in zip(mean[size:], leans)]
        cov = [[own - factor.inner(a, b) for own, b in zip(row[size:], leans)] for row, a in zip(cov[size:], leans)]
        exponent = -0.5 * (factor.inner(away, away) + size * LOG_TWO_PI)
        return factor.determinant, exponent, Joint(list(columns), mean, cov)

    def term(self, share: Numbers, rows: Rows) -> Term:
        """For `log_sum`. A column with limits has one in every row."""
        sides = (rows.x_limit or {}) | ({} if rows.limit is None else {len(rows.z) - 1: rows.limit})
        determinant, exponent, (columns, mean, cov) = self.given_all_but(list(sides), rows.z)
        if not columns:
            return share, determinant, exponent
        scale = [sides[column] * jax.lax.rsqrt(cov[i][i]) for i, column in enumerate(columns)]
        scores = [(own - rows.z[column]) * factor for own, column, factor in zip(mean, columns, scale)]
        corr = [[entry * a * b for entry, b in zip(row, scale)] for row, a in zip(cov, scale)]
        return share, determinant, exponent + log_orthant(scores, corr)


def with_errors(true: Joint, rows: Rows) -> Joint:
    errors = error_matrix(rows, true.columns)
    return true._replace(cov=[[a + b for a, b in zip(*pair)] for pair in zip(true.cov, errors)])
