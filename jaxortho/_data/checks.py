"""Checks of a block's entries. A fault names its rows, and raises or is recorded against its data set."""

import jax
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.rows import Rows, pick
from jaxortho._runtime.array_types import Array, Floats, Mask, SetVectors
from jaxortho._runtime.arrays import namespace
from jaxortho._runtime.exceptions import DataError, name_rows
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import MAX_MAGNITUDE


class Checks:
    def __init__(self, data: Dataset, offset: int, status: Status | None) -> None:
        self.data, self.offset, self.status = data, offset, status
        self.xp = namespace(*data.arrays) if data.is_plain else np
        self.members = data.members if status is None else len(status.code)
        self.keep: Array | None = None  # which rows count; None for all

    def floats(self, array: Array) -> Floats:
        array = self.xp.asarray(array, dtype=np.float64)
        return array if len(array) == self.members else self.xp.repeat(array, self.members, 0)

    def label(self, column: int, suffix: str = "") -> str:
        """Of the argument that holds this column, or its errors or limits."""
        argument, name = "x" if column < self.data.layout.p else "y", self.data.layout.names[column]
        return f"{argument}{suffix}" if name == argument else f"{argument}{suffix} (column {name!r})"

    def excused(self, values: Floats, rows: Mask | None) -> Floats:
        """With 0 for what is absent in those rows, as a limit's bar may be."""
        absent = self.xp.isnan(values)
        return self.xp.where(absent & rows, 0.0, values) if rows is not None and absent.any() else values

    def check(self, values: SetVectors, label: str, low: float, high: float = MAX_MAGNITUDE) -> None:
        if values.min() >= low and values.max() <= high:
            return
        absent = self.xp.isnan(values)
        if self.data.missing == "drop":
            self.leave_out(absent)
        may_drop = self.data.missing != "refuse" and values.shape[-1] == self.data.size
        self.fault(absent, f"{label} is missing", ' Fill it in, or pass missing="drop".' * may_drop)
        self.fault(self.xp.isinf(values), f"{label} is infinite")
        if low == 0:
            self.fault(values < 0, f"{label} is negative", " Give its size, as by abs()." * ("minus" in label))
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
