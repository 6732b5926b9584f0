"""Small matrices, one for each row, as nested lists of arrays.

Elementwise code over rows is many times quicker than a batched LAPACK call on such matrices.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from jaxortho._data.rows import Rows
from jaxortho._runtime.array_types import Array, Floats, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import diagonal, namespace

# Entries may be plain numbers, and an array stands for the sequence along its first axis.
Vector = Sequence[Numbers] | Array
Matrix = Sequence[Vector] | Array

UNROLLED = 5
FEW_VARIABLES = 3  # of a user's function, whose derivatives are then written out one by one
LOG_TWO_PI = math.log(2 * math.pi)


def _is_zero(value: Any) -> bool:
    return isinstance(value, int | float) and value == 0


def dot(left: Vector, right: Vector) -> Numbers:
    """Plain zeros are structural, and cost nothing."""
    terms = [a * b for a, b in zip(left, right) if not (_is_zero(a) or _is_zero(b))]
    return reduce(lambda a, b: a + b, terms) if terms else 0.0


def combine(weights: Floats, columns: OverRows) -> PerRow:
    """`weights @ columns`, unrolled where that lets it fuse with its neighbours."""
    return dot(list(weights), list(columns)) if len(weights) <= UNROLLED else weights @ columns


def error_matrix(rows: Rows, columns: Sequence[int]) -> list[list[Numbers]]:
    return [[rows.var[i] if i == j else rows.cross.get((min(i, j), max(i, j)), 0.0) for j in columns] for i in columns]


class Factor:
    """The factorisation `L diag(pivots) L'` of a symmetric matrix."""

    def __init__(self, matrix: Matrix) -> None:
        self.pivots: list[Array] = []
        self.lower: list[list[Array]] = []
        self.inverse: list[Array] = []
        for index, row in enumerate(matrix):
            scaled = self.reduce(row[:index])
            self.lower.append([dot([entry], [inverse]) for entry, inverse in zip(scaled, self.inverse)])
            self.pivots.append(row[index] - dot(scaled, self.lower[index]))
            self.inverse.append(1 / self.pivots[index])

    @property
    def determinant(self) -> OverRows:
        return reduce(lambda a, b: a * b, self.pivots)

    def reduce(self, vector: Vector) -> list[Array]:
        """`inv(L) @ vector`: each entry less what the earlier ones predict of it."""
        reduced: list[Array] = []
        for entry, row in zip(vector, self.lower):
            reduced.append(entry - dot(row, reduced))
        return reduced

    def inner(self, left: Vector, right: Vector) -> OverRows:
        """`a @ inv(matrix) @ b`, from the reduced a and b."""
        return dot([a * inverse for a, inverse in zip(left, self.inverse)], right)

    def whiten(self, vector: Vector) -> list[Array]:
        xp = namespace(*self.inverse)
        return [entry * xp.sqrt(inverse) for entry, inverse in zip(self.reduce(vector), self.inverse)]

    def unwhiten(self, vector: Vector) -> list[Array]:
        """Turns standard normals into draws whose precision is the matrix."""
        result = [entry * namespace(*self.inverse).sqrt(inverse) for entry, inverse in zip(vector, self.inverse)]
        for i in reversed(range(len(result))):
            result[i] = result[i] - dot([row[i] for row in self.lower[i + 1 :]], result[i + 1 :])
        return result

    def solve(self, vector: Vector) -> list[Array]:
        return self.unwhiten(self.whiten(vector))


class StackedFactor:
    """What quadrature needs of `Factor`, for a matrix so large that its entries one by one take minutes to compile."""

    def __init__(self, matrix: Matrix) -> None:
        root = jnp.linalg.cholesky(jnp.moveaxis(jnp.asarray(matrix), (0, 1), (-2, -1)))
        identity = jnp.broadcast_to(jnp.eye(len(matrix)), root.shape)
        self.inverse_root = jnp.moveaxis(
            jax.scipy.linalg.solve_triangular(root, identity, lower=True), (-2, -1), (0, 1)
        )
        self.determinant = jnp.square(diagonal(root)).prod(-1)

    def whiten(self, vector: Vector) -> list[Array]:
        return _product(self.inverse_root, vector)

    def unwhiten(self, vector: Vector) -> list[Array]:
        return _product(self.inverse_root.swapaxes(0, 1), vector)

    def solve(self, vector: Vector) -> list[Array]:
        return self.unwhiten(self.whiten(vector))


def _product(matrix: Array, vector: Vector) -> list[Array]:
    """XLA does not copy a matrix product into each of its uses, as it does sums written out."""
    return list(jnp.einsum("ij...,j...->i...", matrix, jnp.stack(jnp.broadcast_arrays(*vector))))


def factorised(matrix: Matrix) -> Factor | StackedFactor:
    return Factor(matrix) if len(matrix) <= FEW_VARIABLES else StackedFactor(matrix)
