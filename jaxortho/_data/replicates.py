"""A Dataset from repeated readings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxortho._data.arguments import Arguments, Values
from jaxortho._data.constructors import check_options
from jaxortho._data.dataset import Dataset
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require


def replicates(x: Any, y: Any = None, **data_options: Any) -> Dataset:
    """Rows whose values were each read several times. The error of one reading is fitted, for each column.

    Args:
        x: `(N, repeats)` for one predictor, or `(N, p, repeats)`, with NaN where a repeat is absent. With a `table`,
            the names of one predictor's repeats. A dict by name gives several predictors in any of these forms.
        y: likewise.
        data_options: as for `dataset`. A column without repeats is exact, unless `x_err` or `y_err` gives its error.
    """
    check_options(data_options)
    options = dict(data_options)
    arguments = Arguments(options.pop("table", None))
    (xs, of_x), (ys, of_y) = _read(arguments, x, "x"), (None, []) if y is None else _read(arguments, y, "y")
    data, sd, dof = arguments.dataset(xs, ys, **options), {}, {}
    for column, repeats in enumerate([*of_x, *of_y]):
        count = np.isfinite(repeats).sum(-1)
        with np.errstate(all="ignore"):
            squares = np.nansum(np.square(repeats - data.parts[column]), -1)
            if (squares > np.square(1e-14 * data.parts[column][..., 0])).any():
                sd[column], dof[column] = np.sqrt(squares / (count - 1) / count), np.maximum(count - 1.0, 0.0)
    require(sd, "replicates found no repeats that differ. Put each row's repeats along the last axis.")
    require(data.cov is None, "replicates fits the errors, so it takes no cov.")
    for column in sd.keys() & {*data.sd, *data.sd_functions}:
        given = column in data.sd_functions or np.any(data.sd[column] != 0)
        require(not given, f"{data.layout.names[column]} has repeats, so its error is fitted. Leave out its bars.")
    return replace(data, sd=data.sd | sd, dof=data.dof | dof, repeated=tuple(sd))


def _read(arguments: Arguments, value: Any, argument: str) -> tuple[Values, list[Array]]:
    """The means, and each column's readings as (1, N, repeats)."""
    scalar, entries = False, list(value.items()) if isinstance(value, Mapping) else [(None, value)]
    if getattr(value, "ndim", 0) == 3:
        entries = [(None, value[:, column]) for column in range(value.shape[1])]
    elif isinstance(value, list | tuple) and any(isinstance(own, list | tuple) for own in value) and arguments.table:
        entries = [(None, own) for own in value]
    else:
        scalar = not isinstance(value, Mapping)
    means = Values([], [], [], scalar or (argument == "y" and len(entries) == 1))
    found: list[Array] = []
    for name, entry in entries:
        own = arguments.values(entry, argument)
        require(len(set(own.units)) == 1, f"The repeats of {name or argument} are in different units.")
        require(len({part.shape[1] for part in own.parts}) == 1, f"The repeats of {name or argument} differ in length.")
        found.append(np.concatenate(own.parts, -1, dtype=float))
        with np.errstate(all="ignore"):
            means.parts.append((np.nansum(found[-1], -1) / (~np.isnan(found[-1])).sum(-1))[..., None])
        means.names.append(str(name) if name is not None else own.names[0] if len(own.names) == 1 else None)
        means.units.append(own.units[0])
    return means, found
