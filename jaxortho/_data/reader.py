"""From a Dataset to blocks of rows, with every entry checked."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxortho._data.columns import error_in
from jaxortho._data.dataset import Dataset, Layout, Pair
from jaxortho._data.rows import Locator, Rows, covariance_matrices, full, pick
from jaxortho._runtime.array_types import UNUSED, Array, Floats, Mask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import namespace
from jaxortho._runtime.exceptions import DataError, name_rows, require
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import ASYMMETRY, INDEFINITENESS, MAX_MAGNITUDE


def blocks(
    data: Dataset, size: int, status: Status | None = None, locate: Locator | None = None
) -> Iterator[tuple[int, Rows]]:
    """Blocks of at most `size` rows, each with its first row's number.

    A fault raises, or is recorded against its data set if `status` is given.
    """
    offset = 0
    for chunk in data.chunks() if data.chunks else [data]:
        require(
            structure(chunk) == structure(data) and chunk.layout.matches(data.layout),
            f"The chunk that starts at row {offset} has other columns, units or kinds of error than the first.",
        )
        for start in range(0, chunk.size, size):
            piece = chunk if chunk.size <= size else chunk.pick_rows(slice(start, start + size))
            rows = _Reader(piece, offset + start, status).rows(locate)
            if status is not None or rows.weight.any():
                # Chunks may differ in errors that each holds as one number.
                yield offset + start, full(rows) if data.chunks and data.has_errors else rows
        offset += chunk.size


def structure(data: Dataset) -> Any:
    optional = [array is None for array in (data.cov, data.y_limit)]
    return data.layout.p, data.layout.q, set(data.sd), set(data.sd_functions), set(data.corr), optional


class _Reader:
    def __init__(self, data: Dataset, offset: int, status: Status | None) -> None:
        self.data, self.offset, self.status = data, offset, status
        self.xp = namespace(*data.arrays)
        self.members = data.members if status is None else len(status.code)
        self.keep: Array | None = None  # which rows count; None for all

    def rows(self, locate: Locator | None) -> Rows:
        data, xp = self.data, self.xp
        z = self.join([part.swapaxes(1, 2) for part in data.parts])
        weight = xp.ones((self.members, 1)) if data.counts is None else self.floats(data.counts)
        tidy = z.min() > -MAX_MAGNITUDE and z.max() < MAX_MAGNITUDE
        if not tidy or not (weight > 0).all():
            self.keep = ~xp.isnan(z).all(1) & (weight != 0)
        if not tidy:
            for column, name in enumerate(data.layout.names):
                self.check(z[:, column], _value_label(data.layout, column, name), -MAX_MAGNITUDE)
        if data.counts is not None:
            self.check(weight, "counts", 0.0)
        limit = None if data.y_limit is None else self.floats(data.y_limit)
        if limit is not None:
            self.check(limit, "y_limit", -1.0, 1.0)
            self.fault(limit != xp.round(limit), "y_limit is not -1, 0 or +1")
        rows = self.counted(Rows(z, *self.errors(z, limit), weight, limit))
        if data.sd_functions and locate:
            for _ in range(4):
                rows = self.counted(Rows(rows.z, *self.errors(locate(rows), limit), rows.weight, rows.limit))
        return rows

    def floats(self, array: Array) -> Floats:
        array = self.xp.asarray(array, dtype=np.float64)
        return array if len(array) == self.members else self.xp.repeat(array, self.members, 0)

    def join(self, pieces: list[Array]) -> SetMatrices:
        size = max(piece.shape[2] for piece in pieces)
        shapes = [(self.members, piece.shape[1], size) for piece in pieces]
        pieces = [p if p.shape == shape else self.xp.broadcast_to(p, shape) for p, shape in zip(pieces, shapes)]
        if self.xp is not np:
            return self.xp.concatenate(pieces, 1, dtype=np.float64)
        joined = np.empty((self.members, sum(shape[1] for shape in shapes), size))
        return np.concatenate(pieces, 1, out=joined, casting="unsafe")

    def errors(self, true: SetMatrices, limit: Floats | None) -> tuple[SetMatrices, dict[Pair, Array]]:
        data, xp = self.data, self.xp
        if data.cov is not None:
            cov = self.floats(data.cov)
            if limit is not None and xp.isnan(cov).any():
                of_y = np.arange(cov.shape[-1]) == data.layout.p
                cov = xp.where(xp.isnan(cov) & (limit != 0)[..., None, None] & (of_y | of_y[:, None]), 0.0, cov)
            return self.split_covariance(cov)
        if not data.has_errors:
            return xp.zeros((self.members, true.shape[1], 1)), {}
        given = data.sd | {j: _bars(f, true, j, data.layout) for j, f in data.sd_functions.items()}
        corr = {pair: self.floats(value) for pair, value in data.corr.items()}
        if limit is not None:  # a limit needs no bar
            y = data.layout.p
            given |= {y: _zero_at_limits(given[y], limit)} if y in given else {}
            corr = {pair: _zero_at_limits(value, limit) if y in pair else value for pair, value in corr.items()}
        sd = self.join([given.get(j, np.zeros((1, 1)))[:, None] for j in range(true.shape[1])])
        if not (sd.min() >= 0 and sd.max() < MAX_MAGNITUDE):
            for column in given:
                self.check(sd[:, column], _value_label(data.layout, column, data.layout.names[column], "_err"), 0.0)
        for value in corr.values():
            self.check(value, "corr", -1.0, 1.0)
        var, cross = sd * sd, {(i, j): value * sd[:, i] * sd[:, j] for (i, j), value in corr.items()}
        if len(corr) > 1:
            self.check_definite(np.asarray(covariance_matrices(Rows(UNUSED, var, cross, UNUSED))), "corr")
        return var, cross

    def split_covariance(self, cov: Floats) -> tuple[Floats, dict[Pair, Array]]:
        xp, width = self.xp, cov.shape[-1]
        self.check(xp.abs(cov).max((2, 3)), "cov", 0.0, MAX_MAGNITUDE**2)
        var = cov.diagonal(axis1=2, axis2=3)
        self.fault(xp.any(var < 0, 2), "cov has a negative variance")
        bound = xp.sqrt(var[..., None] * var[..., None, :])
        self.fault((abs(cov - cov.mT) > ASYMMETRY * bound).any((2, 3)), "cov is not symmetric")
        self.fault((abs(cov) > (1 + INDEFINITENESS) * bound).any((2, 3)), "cov is not positive semi-definite")
        if width > 2:
            self.check_definite(np.asarray(cov), "cov")
        return var.mT, {(i, j): cov[..., i, j] for j in range(width) for i in range(j)}

    def check_definite(self, matrices: np.ndarray, label: str) -> None:
        sd = np.sqrt(matrices.diagonal(axis1=2, axis2=3))
        corr = np.nan_to_num(matrices / (sd[..., None] * sd[..., None, :]), posinf=0.0, neginf=0.0)
        try:
            np.linalg.cholesky(corr + INDEFINITENESS * np.eye(corr.shape[-1]))
        except np.linalg.LinAlgError:
            self.fault(np.linalg.eigvalsh(corr)[..., 0] < -INDEFINITENESS, f"{label} is not positive semi-definite")

    def check(self, values: SetVectors, label: str, low: float, high: float = MAX_MAGNITUDE) -> None:
        if values.min() >= low and values.max() <= high:
            return
        absent = self.xp.isnan(values)
        if self.data.missing == "drop":
            self.leave_out(absent)
        self.fault(absent, f"{label} is missing", ' Fill it in, or pass missing="drop".')
        self.fault(self.xp.isinf(values), f"{label} is infinite")
        if low == 0:
            self.fault(values < 0, f"{label} is negative")
        self.fault((values < low) | (values > high), f"{label} lies outside [{low:g}, {high:g}]")

    def leave_out(self, rows: Mask) -> None:
        self.keep = ~rows if self.keep is None else self.keep & ~rows

    def fault(self, where: Mask, cause: str, remedy: str = "") -> None:
        where = np.asarray(where if self.keep is None else where & self.keep)
        if not where.any():
            return

        def message(member: int) -> str:
            rows = name_rows(np.flatnonzero(where[member]) + self.offset)
            return f"{cause}{f' in {rows}' if where.shape[1] == self.data.size else ''}.{remedy}"

        if self.status is None:
            raise DataError(message(0))
        self.status.flag(Code.BAD_DATA, where.any(1), message)
        self.leave_out(where)

    def counted(self, rows: Rows) -> Rows:
        if self.keep is None:
            return rows
        xp = self.xp
        keep = xp.broadcast_to(self.keep, (self.members, rows.size))
        index = xp.where(keep, xp.arange(rows.size), keep.argmax(1)[:, None])
        safe = jax.tree.map(lambda a: xp.where(abs(a) < MAX_MAGNITUDE**2, a, 0.0), pick(rows, index))
        return safe._replace(weight=xp.where(keep, rows.weight, 0.0))


def _zero_at_limits(values: Floats, limit: Floats) -> Floats:
    xp = namespace(values, limit)
    return xp.where(xp.isnan(values) & (limit != 0), 0.0, values) if xp.isnan(values).any() else values


def _value_label(layout: Layout, column: int, name: str, suffix: str = "") -> str:
    argument = "x" if column < layout.p else "y"
    return f"{argument}{suffix}" if name == argument else f"{argument}{suffix} (column {name!r})"


def _bars(function: Callable[..., Any], true: Floats, column: int, layout: Layout) -> np.ndarray:
    """An error function at the true points. Its sign is dropped: 5% of a negative value is a size too."""
    flat = np.asarray(true).swapaxes(1, 2).reshape(-1, true.shape[1])
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    arguments = [flat[:, column]]
    if sum(parameter.default is parameter.empty for parameter in parameters) == 2:
        x, y = flat[:, : layout.p], flat[:, layout.p :]
        arguments = [x[:, 0] if layout.scalar_x else x, y[:, 0] if layout.q == 1 else y]
    bars = np.abs(error_in(function(*arguments), layout.units[column], "An error function's result"), dtype=np.float64)
    require(bars.shape in ((), (len(flat),)), f"An error function must return one value a row, not {bars.shape}.")
    return np.broadcast_to(bars, len(flat)).reshape(len(true), -1)
