"""Checks of rows with a covariance between them, which must take all rows at once."""

from dataclasses import replace

import jax
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.reader import blocks
from jaxortho._data.row_cov import block_matrix, linked_columns, linked_rows
from jaxortho._data.rows import Rows
from jaxortho._model.linked import LINKS, Linked, with_links
from jaxortho._model.row_likelihood import corrected
from jaxortho._model.true_points import Locating, locating_kernel
from jaxortho._parameters.shapes import Shapes, Values, unflatten
from jaxortho._results.draws import with_axis
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import Floats, ParameterDraws
from jaxortho._runtime.engine import Engine


class LinkedRows:
    """Results end in the axis of the selected rows, and have NaN for those that do not count."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.fitted, data = selection, selection.fitted, selection.data
        self.frame = with_axis(self.fitted.frame)
        self.rows, links, self.index = linked_rows(data, self.frame, next(blocks(data, data.size))[1])
        columns = linked_columns(links, self.fitted.surface.noiseless) or (self.fitted.surface.p,)
        self.surface = with_links(
            replace(self.fitted.surface, readings=replace(self.fitted.surface.readings, linked=True)), columns
        )
        self.links = {LINKS: block_matrix(links, columns, self.rows.size)[None]}

    def _selected(self, found: Floats) -> Floats:
        whole = np.full((*found.shape[:-1], self.selection.data.size), np.nan)
        whole[..., self.index] = found[..., : len(self.index)]
        return whole[..., self.selection.index]

    def true_points(self, parameters: Floats, nearest: bool) -> Floats:
        """The columns in the model's units, then a row of zeros for the chance of being an outlier."""
        arguments = parameters[None, None], self.frame, self.links, self.rows
        _, found = Engine.for_small_work().map(
            locating_kernel, Locating(self.surface, self.fitted.shapes, nearest), arguments, 1
        )
        return self._selected(np.concatenate([self.frame.restore(found[:, :-1]), found[:, -1:]], 1)[0])

    def whitened_distances(self, draws: ParameterDraws) -> Floats:
        """Each row's, less what the rows before it predict of it."""
        arguments = draws[None], self.frame, self.links, self.rows
        return self._selected(
            Engine.for_small_work().map(_whitened, (self.surface, self.fitted.shapes), arguments, 1)[0]
        )


def _whitened(static: tuple[Linked, Shapes], draws: ParameterDraws, frame: Frame, links: Values, rows: Rows) -> Floats:
    surface, shapes = static

    def one(flat: Floats) -> Floats:
        values = unflatten(shapes, flat)
        values |= {LINKS: links[LINKS] * surface.noise.components(values)[0].error_factor}
        noisy = surface.scattered(values, corrected(surface, values, rows, frame)[0], frame)[0][1]
        return surface.residuals(values, noisy, frame, surface.foot(values, noisy, frame))[0][0]

    return jax.lax.map(one, draws)
