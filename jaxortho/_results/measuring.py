"""How a fit's rows were measured, beyond plain bars, in sentences for its summary."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.overview import Overview
from jaxortho._data.row_cov import linked_columns
from jaxortho._model.readings import Readings


def measuring_in_words(data: Dataset, readings: Readings, overview: Overview) -> Iterator[str]:
    def named(columns: Iterable[int]) -> str:
        return " and ".join(data.layout.names[column] for column in sorted(set(columns)))

    if logged := [column for column, axis in enumerate(data.axes) if axis.logged]:
        yield f"The line is in the logarithm of {named(logged)}, and errors are Gaussian in the units given."
    if following := [j for j, trend in (data.survey.trends if data.survey else {}).items() if trend.found.any()]:
        yield f"The bars of {named(following)} follow the readings, so they are taken to follow the true values."
    if data.plus:
        yield f"The bars of {named(data.plus)} are asymmetric, and hold the true value's central 68%."
    if data.repeated:
        yield f"Values of {named(data.repeated)} are means of repeats, whose error is fitted."
    if estimated := set(data.dof) - set(data.repeated):
        yield f"The bars of {named(estimated)} are estimates, so each is drawn towards the others."
    sides = overview.high.x_limit or {}
    if limited := [j for j in sides if sides[j].any() or overview.low.x_limit[j].any()]:  # type: ignore[index]
        yield f"Some rows give only a limit on {named(limited)}."
    if readings.blanks:
        yield "A blank predictor is integrated over the population. Being blank must not depend on its own value."
    for (column, side), value in data.cuts.items():
        cut = f"{np.ravel(value)[0]:g}" if np.size(value) == 1 else "its cut"
        softly = ", softly" * bool(np.any(data.cut_widths[column, side]))
        where = "above" if side > 0 else "below"
        yield f"Rows were kept where {named([column])} read {where} {cut}{softly}. The fit is of all, kept or not."
    for name, shape in data.shared_shapes.items():
        effects = [own for own in data.shared if own.name == name]
        verb, whose = (
            "scales" if effects[0].relative else "moves",
            f"each of {shape[0]} groups" if shape else "all rows",
        )
        yield f"The standard normal {name} {verb} {named(own.column for own in effects)} in {whose}."
    if readings.through_y:
        yield "Those errors go with x by more than they explain, so the population says nothing of them."
    if data.row_cov:
        yield f"The errors of {named(linked_columns(data.row_cov))} are correlated between rows."
