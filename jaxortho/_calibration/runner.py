"""Runs calibration's kernels over a fit's rows: in NumPy where that is quicker than compiling them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxortho._calibration.residuals import ResidualStructure
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, padded
from jaxortho._inference.problem import Posed
from jaxortho._runtime.array_types import Indices, PerSet
from jaxortho._runtime.arrays import take, to_host
from jaxortho._runtime.xla import Kernel

# Up to here, NumPy finds a line's corrected equations in less time than their kernel takes to compile.
_MOST_NODES_IN_NUMPY = 2**17


@dataclass(frozen=True)
class KernelRunner:
    """Some data sets' rows, in the user's units."""

    structure: ResidualStructure
    source: RowSource
    sample: Rows  # all rows, or a few thousand that stand for them
    rows: PerSet  # how many there are

    @staticmethod
    def of(posed: Posed) -> "KernelRunner":
        posterior, sample, rows = posed.problem.posterior, posed.overview.sample, posed.overview.rows
        scatter = posterior.parameter_map.scatter
        free_sigma = scatter is not None and "fixed" not in scatter.kinds
        structure = ResidualStructure(
            posterior.likelihood.on_plain_rows, posterior.shapes, free_sigma, bool((rows <= sample.size).all())
        )
        return KernelRunner(structure, posed.source, sample, rows)

    @property
    def share(self) -> PerSet:
        """Of all rows, that the sample holds."""
        return np.minimum(self.sample.size / self.rows, 1.0)

    def alone(self) -> "KernelRunner":
        """The sample as a data set of its own. Its weights no longer stand for the other rows."""
        sample = self.sample._replace(weight=self.sample.weight * self.share[:, None])
        return KernelRunner(self.structure._replace(all_rows=True), self.source, sample, self.rows * self.share)

    def take(self, members: Indices) -> "KernelRunner":
        sample, rows = take((self.sample, self.rows), members)
        return replace(self, source=self.source.take(members), sample=sample, rows=rows)

    def on_block(self, rows: Rows, kernel: Kernel, *arguments: Any, width: int = 1) -> tuple[Rows, Any, Any]:
        """As `scan`, for these rows in one piece."""
        if self._in_numpy(rows.size, width):
            return self._call(kernel, arguments, rows)
        engine = self.source.engine.for_work(len(self.rows) * rows.size)
        totals, each = engine.map(kernel, self.structure, (*arguments, rows), rows.size * width)
        return rows, totals, each

    def scan(self, kernel: Kernel, *arguments: Any, width: int = 1) -> Iterator[tuple[Rows, Any, Any]]:
        """As `RowSource.scan`."""
        if self.structure.all_rows:
            return iter([self.on_block(self.sample, kernel, *arguments, width=width)])
        if not self._in_numpy(int(self.rows.max()), width):
            return self.source.scan(kernel, self.structure, *arguments, width=width * self.structure.likelihood.width)
        return self.source.engine.each(lambda rows: self._call(kernel, arguments, rows), self.source.read())

    def total(self, kernel: Kernel, *arguments: Any, width: int = 1) -> Any:
        totals = (own for _, own, _ in self.scan(kernel, *arguments, width=width))
        return next(totals) if self.structure.all_rows else self.source.add(totals)

    def _in_numpy(self, rows: int, width: int) -> bool:
        """Without nodes, NumPy is as quick as compiled code at any size."""
        engine = self.source.engine
        alone = not (engine.batch or engine.accelerated)
        return alone and self.structure.likelihood.in_numpy and (width == 1 or rows * width <= _MOST_NODES_IN_NUMPY)

    def _call(self, kernel: Kernel, arguments: tuple[Any, ...], rows: Rows) -> tuple[Rows, Any, Any]:
        rows = padded(to_host(rows), rows.size) if rows.weight.shape[-1] == 1 else rows
        found = kernel(self.structure, *jax.tree.map(lambda array: np.asarray(array[0]), (*arguments, rows)))
        totals, each = jax.tree.map(lambda array: np.asarray(array)[None], found)
        return rows, totals, each
