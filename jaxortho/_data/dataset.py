"""The data as the user gave them, held without copying in one layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.columns import misplaced
from jaxortho._data.detail import Effect
from jaxortho._readings.axes import Axes
from jaxortho._runtime.array_types import Array, Floats
from jaxortho._runtime.arrays import take

Pair = tuple[int, int]

# The fields of a Dataset that are dicts of arrays over rows.
BY_KEY = ("sd", "corr", "plus", "x_limit", "dof", "cuts", "cut_widths", "shared", "shared_groups")
_OPTIONAL = ("cov", "counts", "y_limit", "groups")


class Category(NamedTuple):
    """A predictor with levels. Each level but the first has a column of 0 and 1, named `name=level`."""

    name: str
    first: int  # of those columns
    levels: tuple[str, ...]

    @property
    def columns(self) -> range:
        return range(self.first, self.first + len(self.levels) - 1)


class Layout(NamedTuple):
    """The columns of a data set, x first, and whether x and y came as plain vectors."""

    names: tuple[str, ...]
    p: int
    scalar_x: bool
    scalar_y: bool
    named: bool
    units: tuple[str, ...]  # empty where a column has none
    shared_keys: tuple[tuple[str, tuple[str, ...]], ...] = ()  # of each shared error that has `by`, as text
    categories: tuple[Category, ...] = ()

    def matches(self, other: "Layout") -> bool:
        """Whether rows of the two can be taken for one kind."""
        swapped = self.named and other.named and misplaced(self.names, other.names)
        converted = any(own and unit and own != unit for own, unit in zip(self.units, other.units))
        return (self.p, self.q) == (other.p, other.q) and not (
            swapped or converted or self.categories != other.categories
        )

    @property
    def contrasts(self) -> list[int]:
        """The columns that stand for categories' levels."""
        return [column for own in self.categories for column in own.columns]

    @property
    def q(self) -> int:
        return len(self.names) - self.p


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A bag of rows with what is known of their errors. Make one with `dataset` or `from_chunks`.

    Every array has axes (data sets, rows), where length 1 means shared; `parts` add one for columns.
    """

    layout: Layout
    parts: tuple[Array, ...]
    sd: dict[int, Array] = field(default_factory=dict)
    sd_functions: dict[int, Callable[..., Any]] = field(default_factory=dict)
    corr: dict[Pair, Array] = field(default_factory=dict)
    cov: Floats | None = None
    counts: Array | None = None
    y_limit: Floats | None = None
    missing: str = "raise"  # as for `dataset`; or "refuse", where the user has no such choice
    plus: dict[int, Array] = field(default_factory=dict)  # of asymmetric bars, whose minus is in `sd`
    x_limit: dict[int, Array] = field(default_factory=dict)
    dof: dict[int, Array] = field(default_factory=dict)  # of bars that were estimated
    repeated: tuple[int, ...] = ()  # columns that are means of dof + 1 repeats, all with one variance
    cuts: dict[Pair, Array] = field(default_factory=dict)  # by column and side
    cut_widths: dict[Pair, Array] = field(default_factory=dict)
    shared: dict[Effect, Array] = field(default_factory=dict)
    shared_groups: dict[str, Array] = field(default_factory=dict)  # places in `layout.shared_keys`
    row_cov: dict[Pair, Array] = field(default_factory=dict)  # by pair of columns: (data sets, rows, rows)
    groups: Floats | None = None  # each row's place in `group_keys`
    group_keys: np.ndarray | None = None
    # Set for a fit: its model's axes, and what a first look at the rows showed. Without that they are read as given.
    axes: Axes = ()
    survey: Any = None
    # For data that do not fit in memory. The fields above then describe the first chunk.
    chunks: Callable[[], Iterator["Dataset"]] | None = None

    @property
    def size(self) -> int:
        return self.parts[0].shape[1]

    @property
    def arrays(self) -> list[Array]:
        """All that have one axis of rows."""
        optional = [getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None]
        keyed = [getattr(self, name) for name in BY_KEY]
        return [*self.parts, *(own[key] for own in keyed for key in sorted(own)), *optional]

    @property
    def members(self) -> int:
        lengths = {len(array) for array in (*self.arrays, *self.row_cov.values())} - {1}
        return lengths.pop() if lengths else 1

    @property
    def has_errors(self) -> bool:
        return bool(self.sd or self.sd_functions or self.row_cov or self.shared) or self.cov is not None

    @property
    def is_plain(self) -> bool:
        """Whether each reading is one Gaussian or a limit on y, as it stands."""
        further = self.plus or self.x_limit or self.dof or self.cuts or self.shared or self.row_cov or self.axes
        return not further and self.missing != "model"

    @property
    def shared_shapes(self) -> dict[str, tuple[int, ...]]:
        keys = dict(self.layout.shared_keys)
        return {own.name: (len(keys[own.name]),) if own.name in keys else () for own in self.shared}

    def with_errors(self, errors: dict[int, Any]) -> "Dataset":
        functions = {column: sd for column, sd in errors.items() if callable(sd)}
        return replace(self, sd={j: sd for j, sd in errors.items() if j not in functions}, sd_functions=functions)

    def with_arrays(self, arrays: Sequence[Array]) -> "Dataset":
        """The same structure around other arrays, given in the order of `arrays`."""
        rest = iter(arrays)
        return replace(
            self,
            parts=tuple(next(rest) for _ in self.parts),
            **{name: {key: next(rest) for key in sorted(getattr(self, name))} for name in BY_KEY},  # type: ignore[arg-type]
            **{name: next(rest) for name in _OPTIONAL if getattr(self, name) is not None},  # type: ignore[arg-type]
        )

    def pick_rows(self, rows: Any) -> "Dataset":
        per_row = [array.shape[1] == self.size for array in self.arrays]
        picked = self.with_arrays([a[:, rows] if varies else a for a, varies in zip(self.arrays, per_row)])
        if not self.row_cov:
            return picked
        index = np.arange(self.size)[rows]
        return replace(picked, row_cov={pair: own[:, index[:, None], index] for pair, own in self.row_cov.items()})

    def pick_members(self, members: Any) -> "Dataset":
        arrays, row_cov, survey = take((self.arrays, self.row_cov, self.survey), members)
        return replace(self.with_arrays(arrays), row_cov=row_cov, survey=survey)

    def __repr__(self) -> str:
        rows = "rows in chunks" if self.chunks else f"{self.size:,} rows"
        return f"<Dataset: {rows} of {', '.join(self.layout.names)}>"
