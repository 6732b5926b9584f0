"""A line's parameters, from those of the line that its readings follow.

Where all rows share an error, reading = offset + true / shrink in each column, the rows fix the line of the readings
very well and the true one only as well as that error. So the position holds the former, which the error does not
touch. Otherwise the posterior would be a narrow, bent ridge. Default priors are on the former too.
"""

import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._model.population import entries
from jaxortho._model.readings import Move
from jaxortho._parameters.shapes import Values

COMMON = "[common]"  # in the constants: a `Detail` of one row, with the amounts that all rows share


def true_line(
    values: Values, moves: dict[int, Move], frame: Frame, noisy: tuple[int, ...], scatter_is_in_y: bool
) -> Values:
    """`noisy` are the columns whose population is converted too."""
    (centre, spread, _), own = frame, [moves.get(column, Move(0.0)) for column in range(len(frame.centre))]
    # In the user's units, about the frame's centre.
    offset = jnp.stack([jnp.sum(each.offset) for each in own]) * spread
    shrink = jnp.stack([jnp.sum(1.0 if each.shrink is None else each.shrink) for each in own])
    beta = values["beta"] * shrink[-1] / shrink[:-1]
    height = (values["height"] + values["beta"] @ offset[:-1] - offset[-1]) * shrink[-1]
    found = {"beta": beta, "height": height, "intercept": height + centre[-1] - beta @ centre[:-1]}
    found |= {"sigma": values["sigma"] * shrink[-1]} if scatter_is_in_y else {}
    if noisy and "x_mean" in values:
        exact, factor = tuple(j for j in range(len(beta)) if j not in noisy), entries(shrink, noisy)
        away = values["x_mean"] - entries(centre + offset, noisy)
        if exact:
            away += values["x_trend"] @ entries(offset, exact)
            found["x_trend"] = values["x_trend"] * factor[:, None] / entries(shrink, exact)
        found |= {"x_mean": entries(centre, noisy) + away * factor, "x_sd": values["x_sd"] * factor}
    return values | found
