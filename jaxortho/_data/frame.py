"""The standardised columns that kernels work in."""

from typing import NamedTuple

from jaxortho._data.rows import Rows
from jaxortho._runtime.array_types import Floats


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
        return rows._replace(z=z, var=rows.var * inverse**2, cross=cross)

    def restore(self, z: Floats) -> Floats:
        return self.centre[..., None] + self.spread[..., None] * z
