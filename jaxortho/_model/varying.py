"""Which parameters vary between groups, and how.

    a group's own values = the common ones + effects,      effects = root @ w,      w ~ N(0, I)

The effects are those of the surface, then those of each noisy predictor's mean. The two sets are independent, and
each has standard deviations tau and correlations. The code runs in NumPy or JAX alike. Values may have leading axes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows, full
from jaxortho._model.row_matrices import Vector, dot
from jaxortho._parameters.shapes import Shapes, Values
from jaxortho._runtime.array_types import Array, Floats, OverRows
from jaxortho._runtime.arrays import namespace

ROOT = "[root of groups]"  # a hidden value, (effects, effects)
# A line's slopes turn about the middle of x, where its height is nearly independent of them. These then stand in for
# tau_intercept and tau_corr.
AT_THE_MIDDLE = {"tau_intercept": "tau_height", "tau_corr": "corr_with_height"}


class Element(NamedTuple):
    name: str
    index: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Varying:
    located: Shapes  # all that places a group's rows. A line has either its height or its intercept here
    effects: tuple[Element, ...]
    is_line: bool

    @property
    def of_surface(self) -> tuple[Element, ...]:
        return tuple(own for own in self.effects if own.name != "x_mean")

    @property
    def turns_about_the_middle(self) -> bool:
        return self.is_line and Element("height", 0) in self.effects and len(self.of_surface) > 1

    def spread_name(self, name: str) -> str:
        if self.is_line and name == "height" and not self.turns_about_the_middle:
            return "tau_intercept"
        return "x_tau" if name == "x_mean" else f"tau_{name}"

    @property
    def correlation_names(self) -> tuple[str, str]:
        return AT_THE_MIDDLE["tau_corr"] if self.turns_about_the_middle else "tau_corr", "x_tau_corr"

    @property
    def elements(self) -> list[Element]:
        """Of the `located` parameters."""
        return [Element(name, index) for name, shape in self.located for index in range(math.prod(shape))]

    def root(self, values: Values) -> Floats:
        spreads = [values[self.spread_name(name)].ravel()[index] for name, index in self.effects]
        sizes = len(self.of_surface), len(self.effects) - len(self.of_surface)
        blocks = [_correlation_root(values.get(name), size) for name, size in zip(self.correlation_names, sizes)]
        return jnp.array(spreads)[:, None] * jax.scipy.linalg.block_diag(*blocks)

    def reported(self, values: Values, frame: Frame) -> Values:
        """The spread of the intercept itself, and whole correlations in the place of partial ones."""
        size = len(self.of_surface)
        found: Values = {}
        if size < 2:
            return {}
        if self.turns_about_the_middle:
            *slopes, height = values[ROOT][:size, :size]
            root: Floats = jnp.stack(
                [*slopes, height - dot([frame.centre[own.index] for own in self.effects[: size - 1]], slopes)]
            )
            spreads = jnp.sqrt(jnp.square(root).sum(1) + 1e-300)
            root, found["tau_intercept"] = root / spreads[:, None], spreads[-1]
        else:
            root = _correlation_root(values["tau_corr"], size)
        whole = jnp.stack([(root[i] * root[j]).sum() for i in range(size) for j in range(i)])
        return found | {"tau_corr": whole[0] if size == 2 else whole}

    def location(self, values: Values, lead: tuple[int, ...] = ()) -> list[Array]:
        """An entry for each of `elements`, with the `lead` axes of the values. A mixture lies at its mean."""
        if "x_weight" in values:
            xp = namespace(values["x_weight"])
            odds = xp.exp(xp.concatenate([values["x_weight"], xp.zeros((*lead, 1))], -1))
            values = values | {"x_mean": (odds[..., None] * values["x_mean"]).sum(-2) / odds.sum(-1)[..., None]}
        return [values[name].reshape(*lead, -1)[..., index] for name, index in self.elements]

    def moved(self, values: Values, changes: dict[Element, Any], frame: Frame) -> Values:
        """With some elements changed. Each change has the values' leading axes."""
        found, shapes = dict(values), dict(self.located)
        for (name, index), change in changes.items():
            place = (np.arange(math.prod(shapes[name])) == index).reshape(shapes[name])
            own_axes = np.ndim(values[name]) - np.ndim(change)
            found[name] = found[name] + namespace(change).reshape(change, np.shape(change) + (1,) * own_axes) * place
        if not self.is_line:
            return found
        turned = sum(change * frame.centre[index] for (name, index), change in changes.items() if name == "beta")
        given, other, sign = ("height", "intercept", -1) if "height" in shapes else ("intercept", "height", 1)
        return found | {other: values[other] + changes.get(Element(given, 0), 0.0) + sign * turned}

    def with_effects(self, values: Values, effects: Vector, frame: Frame) -> Values:
        return self.moved(values, dict(zip(self.effects, effects)), frame)

    def row_by_row(
        self, function: Callable[[Values, Rows], Any], values: Values, effects: OverRows, rows: Rows, frame: Frame
    ) -> Any:
        """`function` of each row under its own `effects`, (effects, rows). Its results end in the axis of rows."""

        def one(own: Floats, row: Rows) -> Any:
            found = function(self.with_effects(values, own, frame), jax.tree.map(lambda entry: entry[..., None], row))
            return jax.tree.map(lambda entry: entry[..., 0], found)

        return jax.vmap(one, -1, -1)(effects, full(rows))


def _correlation_root(partial: Any, size: int) -> Floats:
    """From the partial correlations of each entry with the earlier ones (Lewandowski, Kurowicka and Joe 2009)."""
    if size < 2:
        return jnp.eye(size)
    entries, rows = iter(partial.ravel()), []
    for index in range(size):
        row: list[Array] = []
        left = jnp.ones(())
        for own in (next(entries) for _ in range(index)):
            row, left = [*row, own * left], left * jnp.sqrt(1 - own * own)
        rows.append([*row, left] + [0.0] * (size - index - 1))
    return jnp.array(rows)
