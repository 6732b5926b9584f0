"""From a Dataset to blocks of rows, with every entry checked."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxortho._data.checks import Checks
from jaxortho._data.columns import error_in
from jaxortho._data.dataset import BY_KEY, Dataset, Layout, Pair
from jaxortho._data.interpretation import interpreted
from jaxortho._data.rows import Locator, Rows, covariance_matrices, full
from jaxortho._data.stated import rows_without_bars, stated_of
from jaxortho._readings.axes import restored
from jaxortho._runtime.array_types import UNUSED, Array, Floats, Mask, SetMatrices
from jaxortho._runtime.arrays import diagonal
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Status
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
        chunk = replace(chunk, axes=data.axes, survey=data.survey) if data.chunks else chunk
        for start in range(0, chunk.size, size):
            piece = chunk if chunk.size <= size else chunk.pick_rows(slice(start, start + size))
            rows = _Reader(piece, offset + start, status).rows(locate)
            if status is not None or rows.weight.any():
                # Chunks may differ in errors that each holds as one number.
                yield offset + start, full(rows) if data.chunks and data.has_errors else rows
        offset += chunk.size


def structure(data: Dataset) -> Any:
    optional = [array is None for array in (data.cov, data.y_limit, data.groups)]
    keys = [sorted(getattr(data, name)) for name in (*BY_KEY, "sd_functions", "row_cov")]
    return data.layout.p, data.layout.q, data.layout.shared_keys, data.repeated, keys, optional


class _Reader(Checks):
    def rows(self, locate: Locator | None) -> Rows:
        data, xp = self.data, self.xp
        z = self.join([part.swapaxes(1, 2) for part in data.parts])
        weight = xp.ones((self.members, 1)) if data.counts is None else self.floats(data.counts)
        tidy = z.min() > -MAX_MAGNITUDE and z.max() < MAX_MAGNITUDE
        if not tidy or not (weight > 0).all():
            self.keep = ~xp.isnan(z).all(1) & (weight != 0)
        blank = self.blanks(z) if data.missing == "model" else {}
        if not tidy:
            for column in range(z.shape[1]):
                self.check(z[:, column], self.label(column), -MAX_MAGNITUDE)
        if data.counts is not None:
            self.check(weight, "counts", 0.0)
        group = None if data.groups is None else self.floats(data.groups)
        if group is not None:
            self.check(group, "groups", 0.0)
        given = data.x_limit | ({} if data.y_limit is None else {data.layout.p: data.y_limit})
        limits = {column: self.sides(own, column, blank.get(column)) for column, own in given.items()}
        need_no_bar = rows_without_bars(self, limits, blank)
        var, cross = self.errors(z, need_no_bar)
        stated = None if data.is_plain else stated_of(self, z, var, limits, blank, need_no_bar)
        x_limit = {column: own for column, own in limits.items() if column < data.layout.p} or None
        rows = self.counted(Rows(z, var, cross, weight, limits.get(data.layout.p), x_limit, stated, group))
        if data.sd_functions and locate:
            for _ in range(4):
                var, cross = self.errors(restored(data.axes, locate(interpreted(rows, data)), 1), need_no_bar)
                rows = self.counted(rows._replace(var=var, cross=cross))
        return interpreted(rows, data)

    def blanks(self, z: SetMatrices) -> dict[int, Array]:
        """Where each predictor is blank. It gets a value that any check passes. A row without y tells nothing."""
        absent, p = np.isnan(z), self.data.layout.p
        if absent[:, p:].any():
            self.leave_out(np.asarray(absent[:, p:].all(1)))
        absent[:, self.data.layout.contrasts] = False  # no Gaussian population stands in for a category
        z[:, :p][absent[:, :p]] = 1.0
        return dict(enumerate(absent[:, :p].swapaxes(0, 1)))

    def sides(self, given: Array, column: int, blank: Mask | None) -> Floats:
        sides, label = self.floats(given), self.label(column, "_limit")
        sides = sides if blank is None else np.where(blank, 0.0, sides)
        self.check(sides, label, -1.0, 1.0)
        self.fault(sides != self.xp.round(sides), f"{label} is not -1, 0 or +1")
        return sides

    def join(self, pieces: list[Array]) -> SetMatrices:
        size = max(piece.shape[2] for piece in pieces)
        shapes = [(self.members, piece.shape[1], size) for piece in pieces]
        pieces = [p if p.shape == shape else self.xp.broadcast_to(p, shape) for p, shape in zip(pieces, shapes)]
        if self.xp is not np:
            return self.xp.concatenate(pieces, 1, dtype=np.float64)
        joined = np.empty((self.members, sum(shape[1] for shape in shapes), size))
        return np.concatenate(pieces, 1, out=joined, casting="unsafe")

    def errors(self, true: SetMatrices, need_no_bar: dict[int, Array]) -> tuple[SetMatrices, dict[Pair, Array]]:
        var, cross = self.own_errors(true, need_no_bar)
        if not self.data.row_cov:
            return var, cross
        var = var + np.zeros(true.shape)
        for (i, j), matrix in self.data.row_cov.items():
            own = self.floats(diagonal(matrix))
            self.check(own, "The diagonal of row_cov", 0.0 if i == j else -(MAX_MAGNITUDE**2), MAX_MAGNITUDE**2)
            if i == j:
                var[:, i] += own
            else:
                cross[i, j] = cross.get((i, j), 0.0) + own
        return var, cross

    def own_errors(self, true: SetMatrices, need_no_bar: dict[int, Array]) -> tuple[SetMatrices, dict[Pair, Array]]:
        data, xp = self.data, self.xp
        if data.cov is not None:
            cov = self.floats(data.cov)
            for column, rows in need_no_bar.items():
                own = np.arange(cov.shape[-1]) == column
                cov = self.excused(cov, rows[..., None, None] & (own | own[:, None]))
            return self.split_covariance(cov)
        if not (data.sd or data.sd_functions):
            return xp.zeros((self.members, true.shape[1], 1)), {}
        given = data.sd | {j: _bars(f, true, j, data.layout) for j, f in data.sd_functions.items()}
        given = {column: self.excused(own, need_no_bar.get(column)) for column, own in given.items()}
        corr = {
            (i, j): self.excused(self.excused(self.floats(value), need_no_bar.get(i)), need_no_bar.get(j))
            for (i, j), value in data.corr.items()
        }
        sd = self.join([given.get(j, np.zeros((1, 1)))[:, None] for j in range(true.shape[1])])
        if not (sd.min() >= 0 and sd.max() < MAX_MAGNITUDE):
            for column in given:
                self.check(sd[:, column], self.label(column, "_err") + "'s minus bar" * (column in data.plus), 0.0)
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
