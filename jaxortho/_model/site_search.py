"""Finds each group's site, by Newton steps on slopes that are averaged over its Gaussian so far.

That average sees past a kink or a shoulder, as outliers make (Opper and Archambeau 2009). Effects are in units of their
`reach`, so that the prior is the identity. Arrays are (groups, ...).
"""

from dataclasses import replace

import jax
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.packing import for_each_group, in_slots
from jaxortho._data.rows import Rows
from jaxortho._model.grouped import Grouped
from jaxortho._model.sites import Reference, Sites
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Floats, OverRows
from jaxortho._runtime.arrays import diagonal, matrix_function, matvec
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.xla import loops
from jaxortho._thresholds import MOST_SITE_STEPS, SITE_NEAR_ENOUGH

_RADIUS = 1.3  # of the points, in standard deviations
_LONGEST_STEP = 3.0
_NUDGE = 0.1


@loops
def _slopes(grouped: Grouped, values: Values, frame: Frame, units: Rows) -> tuple[None, OverRows]:
    """Of each group's log-likelihood, at the effects (points, effects, slots, units) that stand in for its sites."""
    packed, rows = units.group, units.group.flat

    def total(effects: OverRows) -> Floats:
        return (rows.weight * grouped.of_rows(values, packed.by_row(effects), rows, frame)).sum()

    return None, jax.lax.map(jax.grad(total), packed.sites)


def with_sites(units: Rows, sites: Sites) -> Rows:
    return units._replace(group=units.group._replace(sites=Sites(*(in_slots(units, own) for own in sites))))


class SiteSearch:
    """At one data set's `values`, in NumPy."""

    def __init__(
        self, grouped: Grouped, units: Rows, engine: Engine, frame: Frame, values: Values, reach: Floats
    ) -> None:
        self.grouped, self.units, self.engine, self.frame = grouped, units, engine, frame
        self.values, self.reach, count = values, reach, int(units.group.number.max()) + 1
        self.mean, self.root = np.zeros((count, len(reach))), np.tile(np.eye(len(reach)), (count, 1, 1))
        for number in range(MOST_SITE_STEPS if grouped.by_nodes else 1):
            self.slope, self.precision = self.measured(values)
            self.centre, self.axes = self.mean, self.root
            if np.mean(self.advance(damping=1.0 if number < 5 else 0.5) > SITE_NEAR_ENOUGH) < 0.002:
                break

    def measured(self, values: Values, mean: Floats | None = None, root: Floats | None = None) -> tuple[Floats, Floats]:
        """The mean slope over a pair of points on each axis, and the curvature between them, made positive."""
        mean, root = (self.mean, self.root) if mean is None or root is None else (mean, root)
        points = (mean[:, None] + _RADIUS * np.concatenate([root.mT, -root.mT], 1)) * self.reach
        units = self.units._replace(
            group=self.units.group._replace(sites=in_slots(self.units, points.transpose(1, 2, 0)))
        )
        static, arguments = (
            replace(self.grouped, nodes=Grouped.nodes),
            jax.tree.map(lambda own: np.asarray(own)[None], (values, self.frame)),
        )
        found = for_each_group(units, self.engine, _slopes, static, *arguments, width=4 * static.width)
        up, down = np.split(found.transpose(2, 0, 1) * self.reach, 2, 1)
        self.defined = np.isfinite(up + down).all((1, 2))
        white, inverse = (down - up) / (2 * _RADIUS) @ root, np.linalg.inv(root)
        curvature = inverse.mT @ matrix_function((white + white.mT) / 2, lambda own: np.maximum(own, 0.0)) @ inverse
        return np.where(self.defined[:, None], (up + down).mean(1) / 2, 0.0), curvature * self.defined[:, None, None]

    def advance(self, damping: float) -> Floats:
        """Returns each group's change, in its standard deviations. Where the model is not defined, it draws in."""
        identity, inverse = np.eye(len(self.reach)), np.linalg.inv(self.root)
        before = inverse.mT @ inverse
        # A width may only double, or a group whose rows all seem to be outliers would leap away.
        white = self.root.mT @ (identity + self.precision) @ self.root
        sizes, axes = np.linalg.eigh(np.where(self.defined[:, None, None], white, 4 * identity))
        sizes = np.maximum(sizes, 0.25) ** damping
        root = self.root @ axes / np.sqrt(sizes)[:, None]
        step = damping * matvec(root @ root.mT, self.slope - self.mean)
        step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _LONGEST_STEP, 1.0)
        self.mean, self.root = self.mean + step, root
        return np.maximum(np.sqrt(np.vecdot(step, matvec(before, step))), abs(np.log(sizes)).max(1) / 4)

    def resolution(self) -> Floats:
        """The error with which a typical group's own rows give each effect."""
        own = 1 / diagonal(np.linalg.inv(np.eye(len(self.reach)) + self.precision)) - 1
        return self.reach / np.sqrt(np.maximum(own.mean(0), 1e-2))

    def sites(self, steps: Values) -> tuple[Sites, Reference]:
        """In the user's units. `steps` has about a standard error for each element of the parameters."""
        varying, values, reach = self.grouped.varying, self.values, self.reach
        leans = []
        for element in varying.elements:
            if element in varying.effects:
                place = varying.effects.index(element)
                leans.append(-self.precision[..., place] / reach[place])
                continue
            step = _NUDGE * np.ravel(steps[element.name])[element.index]
            nudged = self.measured(varying.moved(values, {element: step}, self.frame), self.centre, self.axes)[0]
            leans.append((nudged - self.slope) / step)
        pull = self.slope + matvec(self.precision, self.centre)
        own = pull / reach, np.stack(leans, -1) / reach[:, None], self.precision / np.outer(reach, reach)
        scatter = np.square(values["sigma"]).sum()
        reference = Reference(np.array(varying.location(values)), scatter, self.gain(scatter, steps["sigma"]))
        return Sites(*(np.moveaxis(np.asarray(each), 0, -1) for each in own)), reference

    def gain(self, scatter: float, step: Floats) -> Floats:
        """By what share the surface's effects lose precision, for each unit of sigma**2."""
        size = len(self.grouped.varying.of_surface)
        if not (size and self.grouped.noise.scatter):
            return np.zeros(())
        wider = np.hypot((1 + _NUDGE) * self.values["sigma"], step)
        after = self.measured(self.values | {"sigma": wider}, self.centre, self.axes)[1]
        # That of the last effect given the earlier ones, but not the means of x, which the scatter hardly affects.
        rest = np.diag(np.arange(len(self.reach)) >= size)
        before, after = (_without_rest(own + rest, size).sum() for own in (self.precision, after))
        return np.clip(np.nan_to_num((before / after - 1) / (np.square(wider).sum() - scatter)), 0.0, 0.999 / scatter)


def _without_rest(precision: Floats, size: int) -> Floats:
    """The diagonal of the precision of the first `size` entries, with the others integrated out."""
    across = precision[:, :size, size:]
    return diagonal(precision[:, :size, :size] - across @ np.linalg.solve(precision[:, size:, size:], across.mT))
