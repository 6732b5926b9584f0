"""Reading the rows after a fit: a sample of them for patterns, and all of them for the sandwich."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, take, to_host
from jaxortho._calibration.patterns import Patterns, patterns_of
from jaxortho._calibration.residuals import Point, Structure, residuals_of
from jaxortho._calibration.sandwich import Sums, gram, leverage_of, sums_of
from jaxortho._calibration.suspects import Suspects, most_suspect, suspects_in
from jaxortho._engine import Kernel
from jaxortho._problem import Posed
from jaxortho._rows import Rows, padded
from jaxortho._table import Table

# Up to here, NumPy reads a line's rows in less time than a kernel takes to compile.
_MOST_ROWS_IN_NUMPY = 2**19


@dataclass(frozen=True)
class Source:
    """Some data sets' rows, in the user's units."""

    structure: Structure
    table: Table
    sample: Rows  # all rows, or a few thousand that stand for them
    rows: Array  # how many there are

    @staticmethod
    def of(posed: Posed) -> "Source":
        density, sample, rows = posed.problem.density, posed.survey.sample, posed.survey.rows
        sigma = [slot for slot in density.space.slots if slot.name == "sigma" and density.form.has_surface]
        free_sigma = any("fixed" not in slot.kinds for slot in sigma)
        structure = Structure(density.form, density.shapes, free_sigma, bool((rows <= sample.size).all()))
        return Source(structure, posed.table, sample, rows)

    def take(self, members: Array) -> "Source":
        sample, rows = take((self.sample, self.rows), members)
        return replace(self, table=self.table.take(members), sample=sample, rows=rows)

    def on_sample(self, kernel: Kernel, *arguments: Any, width: int = 1) -> tuple[Rows, Any, Any]:
        """As `scan`, for the sample in one piece."""
        if self._in_numpy(self.sample.size):
            return self._call(kernel, arguments, self.sample)
        engine = self.table.engine.for_work(len(self.rows) * self.sample.size)
        return self.sample, *engine.map(kernel, self.structure, (*arguments, self.sample), self.sample.size * width)

    def scan(self, kernel: Kernel, *arguments: Any, width: int = 1) -> Iterator[tuple[Rows, Any, Any]]:
        """As `Table.scan`."""
        if self.structure.all_rows:
            return iter([self.on_sample(kernel, *arguments, width=width)])
        if not self._in_numpy(self.rows.max() * width):
            return self.table.scan(kernel, self.structure, *arguments, width=width * self.structure.form.width)
        return self.table.engine.each(lambda rows: self._call(kernel, arguments, rows), self.table.read())

    def total(self, kernel: Kernel, *arguments: Any, width: int = 1) -> Any:
        totals = (own for _, own, _ in self.scan(kernel, *arguments, width=width))
        return next(totals) if self.structure.all_rows else self.table.add(totals)

    def _in_numpy(self, work: int) -> bool:
        engine = self.table.engine
        alone = not (engine.batch or engine.accelerated)
        return alone and self.structure.form.in_numpy and work <= _MOST_ROWS_IN_NUMPY

    def _call(self, kernel: Kernel, arguments: tuple[Any, ...], rows: Rows) -> tuple[Rows, Any, Any]:
        rows = padded(to_host(rows), rows.size) if rows.weight.shape[-1] == 1 else rows
        found = kernel(self.structure, *jax.tree.map(lambda array: np.asarray(array[0]), (*arguments, rows)))
        return rows, *jax.tree.map(lambda array: np.asarray(array)[None], found)


class Examined(NamedTuple):
    patterns: Patterns
    sums: Sums
    suspects: Suspects | None


def _of_sample(structure: Structure, point: Point, prior: Array, share: Array, rows: Rows) -> tuple[Any, Array]:
    """`share` of all rows are in the sample, and its weights are scaled up to stand for them."""
    rows = point.frame.standardise(rows._replace(weight=rows.weight * share))
    found = residuals_of(structure, point, rows)
    solved, leverage = leverage_of(found.design, found.weight * found.information, prior * share)
    sums, each = sums_of(structure, point, rows, found, leverage)
    return (patterns_of(structure.form, rows, found, solved, leverage), sums), each


def _of_block(structure: Structure, point: Point, scale: Array, rows: Rows) -> tuple[Sums, Array]:
    """The coordinates are white, so among many rows inv(G) is near enough to `scale` times the identity."""
    rows = point.frame.standardise(rows)
    found = residuals_of(structure, point, rows)
    return sums_of(structure, point, rows, found, scale * (found.design * found.design).sum((0, 1)))


def examine(source: Source, point: Point, prior: Array) -> Examined:
    """`prior` is its precision in the surface's coordinates."""
    share = np.minimum(source.sample.size / source.rows, 1.0)
    rows, (patterns, sums), each = source.on_sample(_of_sample, point, prior, share)
    if source.structure.all_rows:
        return Examined(patterns, sums, suspects_in(rows, each))
    scale = prior.shape[-1] / np.trace(sums.bread / share[:, None, None] + prior, axis1=1, axis2=2)
    totals, suspects = [], None
    for rows, sums, each in source.scan(_of_block, point, scale):
        totals.append(sums)
        suspects = most_suspect([suspects, suspects_in(rows, each)])
    return Examined(patterns, source.table.add(totals), most_suspect(source.table.from_all_hosts(suspects)))


def scores_of_any_likelihood(structure: Structure, point: Point, rows: Rows) -> tuple[Array, None]:
    """A kernel for a model without a surface: the sum of the rows' scores' outer products."""
    values, directions = point.named(structure)

    def along(direction: Any) -> Array:
        return jax.jvp(lambda at: structure.form.log_likelihood(at, rows, point.frame), (values,), (direction,))[1]

    return gram(jax.vmap(along)(directions), rows.weight), None
