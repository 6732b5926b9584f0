"""Covariances between rows, checked and in the model's standardised units."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from jaxortho._data.dataset import Dataset, Pair
from jaxortho._data.frame import Frame
from jaxortho._data.reader import blocks
from jaxortho._data.rows import Rows, full, padded, pick
from jaxortho._runtime.array_types import Array, Floats, Indices
from jaxortho._runtime.arrays import next_power_of_two
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._thresholds import ASYMMETRY, INDEFINITENESS, MAX_LINKED_VALUES


def linked_columns(pairs: dict[Pair, Array], exact: tuple[int, ...] = ()) -> tuple[int, ...]:
    """An `exact` column's matrix holds only zeros."""
    return tuple(sorted({column for pair in pairs for column in pair} - set(exact)))


def _counted(data: Dataset, rows: Rows) -> tuple[Indices, dict[Pair, Array]]:
    index = np.flatnonzero(rows.weight[0] + np.zeros(data.size))
    own = data if len(index) == data.size else data.pick_rows(index)
    return index, {pair: np.asarray(matrix[0], float) for pair, matrix in own.row_cov.items()}


def _as_given(data: Dataset) -> Rows:
    return full(next(blocks(replace(data, survey=None), data.size))[1])


def check_row_cov(data: Dataset) -> None:
    """Of one data set."""
    (index, matrices), names = _counted(data, _as_given(data)), data.layout.names
    columns = linked_columns(matrices)
    require(
        len(columns) * len(index) <= MAX_LINKED_VALUES, f"row_cov is limited to {MAX_LINKED_VALUES:,} values in all."
    )
    sd = {j: np.sqrt(matrices[j, j].diagonal()) if (j, j) in matrices else np.zeros(len(index)) for j in columns}
    sd = {j: own + 1e-100 for j, own in sd.items()}
    corr = {(i, j): own / np.outer(sd[i], sd[j]) for (i, j), own in matrices.items()}
    for (i, j), own in corr.items():
        label = f"row_cov of {names[i]}" + f" and {names[j]}" * (i != j)
        require(np.isfinite(matrices[i, j]).all(), f"{label} has entries that are missing or infinite.")
        if i == j and not scipy.linalg.issymmetric(own, atol=ASYMMETRY):
            first, second = index[list(np.unravel_index(np.abs(own - own.T).argmax(), own.shape))]
            raise DataError(f"{label} is not symmetric: see rows {first} and {second}.")
    together = [columns] if any(i != j for i, j in corr) else [(j,) for j in columns]
    for linked in together:
        whole = block_matrix(corr, linked, len(index))
        whole[np.diag_indices(len(whole))] += INDEFINITENESS * len(whole) ** 0.5 * 10  # rounding adds up over the rows
        if scipy.linalg.lapack.dpotrf(whole.T, overwrite_a=True, clean=False)[1]:
            raise DataError(f"row_cov of {' and '.join(names[j] for j in linked)} is not positive semi-definite.")


def block_matrix(matrices: dict[Pair, Array], columns: tuple[int, ...], size: int) -> Floats:
    """(columns x rows, columns x rows)"""
    whole = np.zeros((len(columns), size, len(columns), size))
    for (i, j), own in matrices.items():
        if i in columns and j in columns:
            whole[columns.index(j), :, columns.index(i)], whole[columns.index(i), :, columns.index(j)] = own.T, own
    return whole.reshape(len(columns) * size, -1)


def linked_rows(data: Dataset, frame: Frame, rows: Rows) -> tuple[Rows, dict[Pair, Array], Indices]:
    """From one data set's interpreted `rows`: those that count, standardised and padded; their links; their numbers.

    The links are the covariances between different rows. A row's own are among its errors already.
    """
    rows, given = full(rows), _as_given(data)
    index, matrices = _counted(data, rows)
    # A few sizes, so that compiled code is used again. They are odd, so that no pass cuts the rows into tiles.
    step = max(next_power_of_two(len(index)) // 64, 8)
    size, rows = -(-(len(index) - 1) // step) * step + 1, frame.standardise(rows)
    factor = np.sqrt(np.where(given.var > 0, rows.var / given.var, 0.0))[0][:, index]
    links: dict[Pair, Array] = {}
    for (i, j), own in matrices.items():
        links[i, j] = scaled = np.pad(own * factor[i, :, None] * factor[j], (0, size - len(index)))
        np.fill_diagonal(scaled, 0.0)
    return padded(pick(rows, index[None]), size), links, index
