"""The data as the user gave them, held without copying in one layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jaxortho._data.columns import misplaced
from jaxortho._runtime.array_types import Array, Floats

Pair = tuple[int, int]


class Layout(NamedTuple):
    """The columns of a data set, x first, and whether x and y came as plain vectors."""

    names: tuple[str, ...]
    p: int
    scalar_x: bool
    scalar_y: bool
    named: bool
    units: tuple[str, ...]  # empty where a column has none

    def matches(self, other: "Layout") -> bool:
        """Whether rows of the two can be taken for one kind."""
        swapped = self.named and other.named and misplaced(self.names, other.names)
        converted = any(own and unit and own != unit for own, unit in zip(self.units, other.units))
        return (self.p, self.q) == (other.p, other.q) and not swapped and not converted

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
    missing: str = "raise"
    # For data that do not fit in memory. The fields above then describe the first chunk.
    chunks: Callable[[], Iterator["Dataset"]] | None = None

    @property
    def size(self) -> int:
        return self.parts[0].shape[1]

    @property
    def arrays(self) -> list[Array]:
        optional = [array for array in (self.cov, self.counts, self.y_limit) if array is not None]
        return [*self.parts, *self.sd.values(), *self.corr.values(), *optional]

    @property
    def members(self) -> int:
        lengths = {len(array) for array in self.arrays} - {1}
        return lengths.pop() if lengths else 1

    @property
    def has_errors(self) -> bool:
        return bool(self.sd or self.sd_functions) or self.cov is not None

    def with_errors(self, errors: dict[int, Any]) -> "Dataset":
        functions = {column: sd for column, sd in errors.items() if callable(sd)}
        return replace(self, sd={j: sd for j, sd in errors.items() if j not in functions}, sd_functions=functions)

    def with_arrays(self, arrays: Sequence[Array]) -> "Dataset":
        """The same structure around other arrays, given in the order of `arrays`."""
        rest = iter(arrays)
        return replace(
            self,
            parts=tuple(next(rest) for _ in self.parts),
            sd={column: next(rest) for column in self.sd},
            corr={pair: next(rest) for pair in self.corr},
            **{name: next(rest) for name in ("cov", "counts", "y_limit") if getattr(self, name) is not None},  # type: ignore[arg-type]
        )

    def pick_rows(self, rows: Any) -> "Dataset":
        per_row = [array.shape[1] == self.size for array in self.arrays]
        return self.with_arrays([a[:, rows] if varies else a for a, varies in zip(self.arrays, per_row)])

    def pick_members(self, members: Any) -> "Dataset":
        return self.with_arrays([array if len(array) == 1 else array[members] for array in self.arrays])

    def __repr__(self) -> str:
        rows = "rows in chunks" if self.chunks else f"{self.size:,} rows"
        return f"<Dataset: {rows} of {', '.join(self.layout.names)}>"
