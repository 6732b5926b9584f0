"""Some of a fit's own rows, for checks and plots."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxortho._data.categories import with_levels
from jaxortho._data.dataset import Dataset
from jaxortho._data.further_arguments import with_shared_keys
from jaxortho._data.reader import blocks
from jaxortho._data.rows import Rows, padded
from jaxortho._data.survey import surveyed
from jaxortho._model.sites import OwnSites
from jaxortho._model.slots import with_slots_for
from jaxortho._model.true_points import Locating, locate
from jaxortho._results.draws import MAX_PAIRS, central, fitted_of, for_each_draw, with_axis
from jaxortho._results.fit import Fit
from jaxortho._runtime.array_types import Array, Floats, ParameterDraws
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import DataError, require, require_count


def locate_rows(fit: Fit, draws: ParameterDraws, rows: Rows) -> tuple[Floats, Floats]:
    fitted = fitted_of(fit)
    structure = Locating(fitted.surface, fitted.shapes, fit.rule.needs.distances)
    return locate(structure, draws[None], with_axis(fitted.frame), rows, Engine.for_small_work())


class Selection:
    """Some of a fit's rows. `rows` is how many (evenly spaced), or which; None for all, up to `most`.

    They come in the model's units, unless they are asked for `as_given`.
    """

    def __init__(self, fit: Fit, data: Dataset | None, rows: Any, most: float, as_given: bool = False) -> None:
        self.fit, self.fitted, data = fit, fitted_of(fit), data or fit.data
        self.as_given = as_given and bool(fit.axes or (data and not data.is_plain))
        if data is None:
            raise DataError("This needs the rows, which were not saved. Pass data=jo.dataset(...).")
        require(isinstance(data, Dataset), "data must be a Dataset: jo.dataset(x, y, ...).")
        require(data.groups is not None or not self.fitted.groups, "The fit had groups, so data needs them too.")
        data = data if data.chunks else with_levels(data, {own.name: own.levels for own in fit.layout.categories})
        require(data.layout.matches(fit.layout), f"data has other columns or units than the fit's, {fit.layout.names}.")
        require(data.has_errors or not self.fitted.errors.any(), "The fit had error bars, so data needs them too.")
        require(
            data.shared_shapes.keys() == dict(self.fitted.likelihood.readings.shared).keys(),
            "data needs the fit's shared errors.",
        )
        require(
            set(data.dof) >= set(self.fitted.likelihood.readings.estimated), "data needs the fit's err_dof or repeats."
        )
        self.data = data if self.as_given else surveyed(data, fit.axes, Engine.for_small_work())
        size = sum(chunk.size for chunk in data.chunks()) if data.chunks else data.size
        if rows is None or isinstance(rows, int | np.integer):
            require_count("rows", 1 if rows is None else rows)
            count = int(min(size, most if rows is None else rows))
            self.index = np.arange(count) * size // count
            return
        try:
            self.index = np.arange(*rows.indices(size)) if isinstance(rows, slice) else np.arange(size)[rows].ravel()
        except (IndexError, TypeError) as error:
            raise DataError(f"rows must be a count, a slice, a mask or row numbers below {size}: {error}") from None
        require(len(self.index), "rows selects nothing.")

    def with_own_sites(self, rows: Rows) -> Rows:
        groups = self.fitted.groups
        if not (groups and groups.sites and groups.reference):
            return rows
        numbers = self._group_numbers[np.asarray(rows.group[0], int)]
        return rows._replace(group=OwnSites.of(groups.varying, groups.sites, groups.reference, numbers))

    @cached_property
    def _group_numbers(self) -> Array:
        assert self.fitted.groups
        return self.fitted.groups.numbers_of(self.data.group_keys)

    def blocks(self) -> Iterator[tuple[Array, Rows]]:
        """Blocks in the user's units, each with its places in `index`."""
        middle, start = central(self.fitted)[None], 0
        for chunk in self.data.chunks() if self.data.chunks else [self.data]:
            inside = np.flatnonzero((self.index >= start) & (self.index < start + chunk.size))
            for first in range(0, len(inside), 2**15):
                own = inside[first : first + 2**15]
                piece = with_shared_keys(chunk.pick_rows(self.index[own] - start), self.fit.layout.shared_keys)
                piece = replace(piece, axes=self.data.axes, survey=self.data.survey)
                locator = (
                    (lambda rows: locate_rows(self.fit, middle, self.with_own_sites(rows))[0])
                    if not self.as_given
                    else None
                )
                for _, rows in blocks(piece, 2**15, None, locator):
                    yield own, jax.tree.map(np.asarray, rows)
            start += chunk.size

    def collect(self, compute: Callable[[Rows], Array]) -> np.ndarray:
        """`compute` gives (..., rows) for a block. Rows that do not count get NaN."""
        result = None
        for own, rows, found in Engine.for_small_work().each(lambda item: (*item, compute(item[1])), self.blocks()):
            result = np.full((*found.shape[:-1], len(self.index)), np.nan) if result is None else result
            result[..., own] = np.where(rows.weight[0] > 0, found, np.nan)
        if result is None:
            raise DataError("None of the selected rows counts.")
        return result

    def for_draws(self, function: Callable[..., Array], draws: ParameterDraws) -> np.ndarray:
        """`function(likelihood, values, rows, frame)`, which gives (..., rows), for each draw."""
        require(len(draws) * len(self.index) <= MAX_PAIRS, f"draws x rows is past the limit of {MAX_PAIRS:.0e}.")
        likelihood, frame = self.fitted.likelihood, self.fitted.frame

        def compute(rows: Rows) -> Floats:
            block = padded(frame.standardise(self.with_own_sites(rows)))
            own = with_slots_for(self.fitted.surface, rows) if rows.detail else likelihood
            return for_each_draw(function, own, self.fitted.shapes, draws, frame, block)[..., : rows.size]

        return self.collect(compute)
