"""The standardised columns that kernels work in."""

import math
from typing import NamedTuple

from jaxortho._data.detail import Detail
from jaxortho._data.rows import Rows
from jaxortho._readings.pieces import FLAT, Pieces
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.arrays import namespace

# A standardised reading with this variance tells nothing, and its density is one over this width.
FLAT_VARIANCE = 1e8
LOG_WIDTH_OF_FLAT = 0.5 * math.log(2 * math.pi * FLAT_VARIANCE)


class Frame(NamedTuple):
    """Kernels see each column as `(value - centre) / spread`. Parameters stay in the user's units."""

    centre: Floats
    spread: Floats
    metric: Floats  # how far one unit of sigma moves each standardised column

    def standardise(self, rows: Rows) -> Rows:
        inverse = (1 / self.spread)[..., None]
        z = rows.z - self.centre[..., None]
        z *= inverse
        cross = {(i, j): entry * (inverse[..., i, :] * inverse[..., j, :]) for (i, j), entry in rows.cross.items()}
        detail = rows.detail and self._of_detail(rows.detail)
        return rows._replace(z=z, var=rows.var * inverse**2, cross=cross, detail=detail)

    def _of_detail(self, detail: Detail) -> Detail:
        def step(column: int, size: Floats) -> Floats:
            return size / self.spread[..., column, None]

        def value(column: int, own: Floats) -> Floats:
            return step(column, own - self.centre[..., column, None])

        return detail._replace(
            pieces={column: self._of_pieces(column, own, True) for column, own in detail.pieces.items()},
            cuts={column: self._of_pieces(column, own, False) for column, own in detail.cuts.items()},
            shared={key: own if key.relative else step(key.column, own) for key, own in detail.shared.items()},
            zeros={column: value(column, own) for column, own in detail.zeros.items()},
            edges={key: value(key[0], own) for key, own in detail.edges.items()},
        )

    def _of_pieces(self, column: int, pieces: Pieces, as_density: bool) -> Pieces:
        """A flat piece becomes a very wide Gaussian of the same height. A density is for each standardised unit."""
        xp, centre, spread = namespace(pieces.value), *(own[..., column, None, None] for own in self[:2])
        flat = pieces.var == FLAT
        in_new_units = xp.log(spread) * ((flat | pieces.is_step) - (0.0 if as_density else 1.0))
        return pieces._replace(
            log_weight=pieces.log_weight + in_new_units + flat * LOG_WIDTH_OF_FLAT,
            value=xp.where(flat, 0.0, (pieces.value - centre) / spread),
            var=xp.where(flat, FLAT_VARIANCE, pieces.var / spread**2),
        )

    def restore(self, z: Floats) -> Floats:
        return self.centre[..., None] + self.spread[..., None] * z
