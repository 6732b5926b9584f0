"""Helpers for arrays and pytrees whose leading axis runs over data sets."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._runtime.array_types import Array, Floats, Indices, Numbers, SetMatrices, SetVectors


def namespace(*arrays: Array) -> Any:
    return jnp if any(type(array) is not np.ndarray and isinstance(array, jax.Array) for array in arrays) else np


def take(tree: Any, members: Indices | slice) -> Any:
    """Select data sets. A leading axis of length 1 is shared by all, and stays."""
    return jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[members], tree)


def put(tree: Any, members: Indices, part: Any, count: int) -> Any:
    """`tree` with some of its `count` data sets replaced. With no tree yet, the others are blank."""
    if len(members) == count:
        return part

    def blank(leaf: Array) -> Array:
        fill = {"f": np.nan, "O": ""}.get(leaf.dtype.kind, 0)
        return namespace(leaf).full((count, *leaf.shape[1:]), fill, leaf.dtype)

    def write(whole: Array, leaf: Array) -> Array:
        if isinstance(whole, jax.Array):
            return whole.at[members].set(leaf)
        whole = whole if whole.flags.writeable else whole.copy()
        whole[members] = leaf
        return whole

    return jax.tree.map(write, jax.tree.map(blank, part) if tree is None else tree, part)


def joined(trees: list[Any]) -> Any:
    """The data sets of several trees, one after another."""
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *parts: namespace(*parts).concatenate(parts), *trees)


def to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def next_power_of_two(size: int) -> int:
    return 1 << max(int(size) - 1, 0).bit_length()


def diagonal(matrix: Floats) -> Floats:
    return matrix.diagonal(axis1=-2, axis2=-1)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def matvec(matrix: Floats, vector: Floats) -> Floats:
    return (matrix @ vector[..., None])[..., 0]


def weighted_quantile(values: Floats, weight: Floats, share: Numbers) -> Floats:
    """The quantile along the last axis, with ties between two values split evenly. `share` may add leading axes."""
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, -1)
    total = np.cumsum(np.take_along_axis(np.broadcast_to(weight, values.shape), order, -1), -1)
    goal = share * total[..., -1:]
    ends = [np.argmax(total >= goal * nudge, -1)[..., None] for nudge in (1 - 1e-12, 1 + 1e-12)]
    ordered = np.broadcast_to(ordered, (*goal.shape[:-1], values.shape[-1]))
    return np.mean([np.take_along_axis(ordered, end, -1)[..., 0] for end in ends], 0)


def scaled_eigh(matrix: SetMatrices) -> tuple[SetVectors, SetMatrices]:
    """Eigenvalues at unit diagonal, and `axes` with `axes.T @ matrix @ axes` equal to them."""
    matrix = np.where(np.isfinite(matrix), matrix, 0.0)
    size = np.sqrt(np.abs(diagonal(matrix)))
    size = np.where(size > 0, size, 1.0)
    eigenvalues, vectors = np.linalg.eigh(matrix / outer(size, size))
    return eigenvalues, vectors / size[..., None]


def inverse_root(matrix: SetMatrices) -> SetMatrices:
    """`root` with `root @ root.T` the inverse of a curvature matrix, made positive if need be."""
    eigenvalues, axes = scaled_eigh(matrix)
    return axes / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-15))[..., None, :]


def matrix_function(matrix: SetMatrices, function: Callable[[Array], Array]) -> SetMatrices:
    """The symmetric matrix with `function` applied to its eigenvalues."""
    eigenvalues, axes = np.linalg.eigh(np.where(np.isfinite(matrix), matrix, 0.0))
    return (axes * function(eigenvalues)[..., None, :]) @ axes.mT


def upper_factor(matrix: SetMatrices) -> SetMatrices:
    """The R of a QR factorisation."""
    return namespace(matrix).linalg.qr(matrix, mode="r")


def lower_root(root: SetMatrices) -> SetMatrices:
    """The Cholesky factor of `root @ root.T`, without forming that product."""
    upper = upper_factor(root.mT)
    return upper.mT * np.where(diagonal(upper) < 0, -1.0, 1.0)[..., None, :]


def groups(*traits: Numbers) -> Iterator[Array]:
    """The data sets that agree in every trait, which therefore share a structure."""
    table = np.column_stack(traits)
    if (table == table[:1]).all():
        yield np.arange(len(table))
        return
    _, labels = np.unique(table, axis=0, return_inverse=True)
    for label in range(labels.max() + 1):
        yield np.flatnonzero(labels == label)
