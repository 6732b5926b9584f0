"""The map from a position, (entries,), to named parameters, and the priors on them.

Each element's value is  transform(LOC + SCALE * skewed(position)).  LOC is its start and SCALE about what one row could
detect, so that all entries are alike in size. The transform keeps the value within its bounds. All these numbers are in
the parameter table, (numbers, elements), which is an argument of compiled code: another data set needs no compilation.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._parameters.priors import Foreign, Normal
from jaxortho._parameters.shapes import Values, element_names
from jaxortho._runtime.array_types import Floats, Numbers, ParameterTable, PerSet, Position, SetMatrices, SetVectors

# Rows of the table that holds each element's numbers. The raw value is LOC + SCALE * position.
LOC, SCALE, LOWER, UPPER, SKEW, PRIOR = 0, 1, 2, 3, 4, slice(5, 8)
KNEE = SKEW  # no parameter has both
# Further rows hold a matrix that mixes the position, where there is one. The position is then a hidden value too.
MIXING, UNMIXED = slice(8, None), "[position]"
HELD = ("fixed", "estimated")  # least squares estimates sigma apart from the rest


class Role(Enum):
    """What a parameter is about. Rules and calibration go by this, and never by a name."""

    SURFACE = auto()  # or anything in the user's own likelihood
    SHARED = auto()  # an error that rows have in common
    SCATTER = auto()  # the scale of the scatter
    NOISE = auto()
    SPREAD = auto()  # between groups
    POPULATION = auto()


class Slot(NamedTuple):
    """One named parameter. `kinds` and `families` have an entry for each element."""

    name: str
    shape: tuple[int, ...]
    kinds: tuple[str, ...]
    families: tuple[Any, ...]  # a Prior class, a Foreign or None
    target: str  # the value that the prior is about
    follows: bool = False  # not sampled: it keeps to its best value given the others
    skewed: bool = False  # its position is stretched on one side first
    role: Role = Role.SURFACE
    shown_as: str | None = None  # in messages, where users know it by another name
    kneed: bool = False  # folded, it is sampled as asinh(value / knee): straight near 0, and a logarithm beyond

    @property
    def size(self) -> int:
        return len(self.kinds)


class Funnel(NamedTuple):
    """Entries of the position. A common value's error grows as hypot(spread, knee), so it is sampled in that unit."""

    entry: int
    spread: int


class _Run(NamedTuple):
    kind: str
    elements: slice
    position: slice


def _skewed(position: PerSet, skew: PerSet) -> tuple[PerSet, PerSet]:
    """An exponential that runs on straight at both ends, so that every value is reached. Also its log slope."""
    exponent = jnp.clip(skew * position, -2.5, 2.5)
    growth = jnp.expm1(exponent)
    return (growth + (1 + growth) * (skew * position - exponent)) / skew, exponent


def _transform(kind: str, raw: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Numbers]:
    """The value, and the log density that makes a prior on it hold for `raw`."""
    if kind == "above":
        return lower + jnp.exp(raw), raw
    if kind == "below":
        return upper - jnp.exp(raw), raw
    if kind == "between":
        return lower + (upper - lower) * jax.nn.sigmoid(raw), -jax.nn.softplus(raw) - jax.nn.softplus(-raw)
    if kind == "folded":
        # Scatter may be 0, where its logarithm has an endless tail. So raw runs over both signs, and
        # weights that add up to 1 for raw and -raw favour one of them. `upper` is the fold's width.
        return jnp.where(raw < 0, -raw, raw), -jnp.logaddexp(0.0, -3 * raw / upper)
    if kind == "sphere":
        # Stereographic coordinates of a uniform direction, folded likewise: n and -n are one surface.
        square = jnp.sum(raw * raw)
        return raw, -raw.size * jnp.log1p(square) - jnp.log1p(square**4)
    return raw, 0.0


@dataclass(frozen=True)
class ParameterMap:
    slots: tuple[Slot, ...]
    sampled: bool  # a density for sampling has the Jacobian; one for optimising does not
    mixed: bool = False
    funnels: tuple[Funnel, ...] = ()  # the table's further rows then give what each one stretches

    @cached_property
    def _runs(self) -> list[list[_Run]]:
        runs: list[list[_Run]] = []
        element, position = 0, 0
        for slot in self.slots:
            lengths = [slot.size] if len(set(slot.kinds)) == 1 else [1] * slot.size
            runs.append([])
            for kind, length in zip(slot.kinds, lengths):
                free = 0 if kind in HELD else length
                runs[-1].append(_Run(kind, slice(element, element + length), slice(position, position + free)))
                element, position = element + length, position + free
        return runs

    @cached_property
    def free(self) -> np.ndarray:
        """Which elements the position's entries stand for."""
        return np.flatnonzero([kind not in HELD for slot in self.slots for kind in slot.kinds])

    @property
    def size(self) -> int:
        return len(self.free)

    @property
    def plain_arithmetic(self) -> bool:
        return not self.mixed and not any(
            isinstance(family, Foreign) for slot in self.slots for family in slot.families
        )

    def per_position(self, read: Any) -> np.ndarray:
        """`read(slot, element)` for each entry of the position."""
        return np.array([read(slot, index) for slot in self.slots for index in range(slot.size)])[self.free]

    @cached_property
    def kinds(self) -> np.ndarray:
        return self.per_position(lambda slot, index: slot.kinds[index])

    @cached_property
    def labels(self) -> np.ndarray:
        """What messages call each entry of the position."""
        return self.per_position(lambda slot, index: slot.shown_as or element_names(slot.name, slot.shape)[index])

    def entries_of(self, role: Role) -> np.ndarray:
        return self.per_position(lambda slot, _: slot.role is role)

    @cached_property
    def scatter(self) -> Slot | None:
        return next((slot for slot in self.slots if slot.role is Role.SCATTER), None)

    @cached_property
    def sampled_entries(self) -> np.ndarray:
        return self.per_position(lambda slot, _: not slot.follows)

    def _numbers_of(self, slot: Slot, parameter_table: ParameterTable) -> Floats:
        start = sum(earlier.size for earlier in self.slots[: self.slots.index(slot)])
        return parameter_table[..., start : start + slot.size]

    def held_value(self, slot: Slot, parameter_table: ParameterTable) -> Floats:
        """Of a fixed parameter with one element."""
        return self._numbers_of(slot, parameter_table)[..., LOC, 0]

    def range_of(self, slot: Slot, parameter_table: ParameterTable) -> tuple[SetVectors, SetVectors]:
        """The least and the greatest value of each of a parameter's elements. One that is held has no bounds."""
        own, kinds = self._numbers_of(slot, parameter_table), np.array(slot.kinds)
        lower = np.where(kinds == "fixed", -np.inf, own[..., LOWER, :])
        return lower, np.where((kinds == "fixed") | (kinds == "folded"), np.inf, own[..., UPPER, :])

    def scales(self, parameter_table: ParameterTable) -> Floats:
        """Of the raw value, for a unit of each entry of the position."""
        return parameter_table[..., SCALE, self.free]

    def mixing(self, parameter_table: ParameterTable) -> Floats:
        return parameter_table[..., MIXING, :][..., self.free]

    def table_with(self, parameter_table: ParameterTable, mixing: SetMatrices) -> SetMatrices:
        rows = np.zeros((*mixing.shape[:-1], parameter_table.shape[-1]))
        rows[..., self.free] = mixing
        return np.concatenate([parameter_table[..., : MIXING.start, :], rows], -2)

    def decode(self, position: Position, parameter_table: ParameterTable) -> tuple[Values, Numbers]:
        log_stretch: Numbers = 0.0
        unmixed = {UNMIXED: position} if self.mixed else {}
        if self.mixed:
            position = self.mixing(parameter_table) @ position
        elif self.funnels:
            position, log_stretch = self._through_funnels(position, parameter_table)
        values, log_jacobian = self._transformed(position, parameter_table)
        return unmixed | values, log_jacobian + log_stretch if self.sampled else 0.0

    def _through_funnels(self, position: Position, parameter_table: ParameterTable) -> tuple[Position, Numbers]:
        here, at_start = (
            [entry for own in self._transformed(at, parameter_table)[0].values() for entry in own.ravel()]
            for at in (position, 0 * position)
        )
        stretched, log_stretch = position, jnp.zeros(())
        for (entry, spread), along in zip(self.funnels, self.mixing(parameter_table)):
            element = self.free[spread]
            knee = parameter_table[KNEE, element]
            # With very few groups the error grows until a Gaussian prior stops it. Going on would make another funnel.
            is_normal = self.per_position(lambda slot, index: slot.families[index] is Normal)[entry]
            of_prior = parameter_table[PRIOR, self.free[entry]][1] ** -2 / 2 if is_normal else 0.0
            now, before = (1 / (knee * knee + own[element] ** 2) + of_prior for own in (here, at_start))
            growth = jnp.sqrt(before / now) - 1
            stretched = stretched + (np.arange(self.size) == entry) * growth * (along * position).sum()
            log_stretch += jnp.log1p(growth * along[entry])
        return stretched, log_stretch

    def _transformed(self, position: Position, parameter_table: ParameterTable) -> tuple[Values, Numbers]:
        values: Values = {}
        log_jacobian: Numbers = 0.0
        for slot, runs in zip(self.slots, self._runs):
            pieces = []
            for kind, elements, entries in runs:
                own, along = parameter_table[:, elements], position[entries]
                log_slope: Numbers = 0.0
                if slot.skewed and kind not in HELD:
                    along, log_slope = _skewed(along, own[SKEW])
                raw = own[LOC] if kind in HELD else own[LOC] + own[SCALE] * along
                value, log_density = _transform(kind, raw, own[LOWER], own[UPPER])
                if slot.kneed and kind == "folded":
                    value = own[KNEE] * jnp.sinh(value)
                    log_slope = 0.5 * jnp.log(jnp.square(own[KNEE]) + value * value)
                pieces.append(value)
                log_jacobian += jnp.sum(log_density + log_slope)
            values[slot.name] = jnp.concatenate(pieces).reshape(slot.shape)
        return values, log_jacobian

    def log_prior(self, values: Values, parameter_table: ParameterTable) -> Numbers:
        total, start = 0.0, 0
        for slot in self.slots:
            value, numbers = values[slot.target], parameter_table[PRIOR, start : start + slot.size]
            start += slot.size
            if len(set(slot.families)) == 1:
                total += _log_prior(slot.families[0], value, numbers)
            else:
                for index, family in enumerate(slot.families):
                    total += _log_prior(family, value.ravel()[index], numbers[:, index])
        return total

    def box(self, parameter_table: ParameterTable) -> tuple[SetVectors, SetVectors]:
        """Bounds on the position. Only an optimiser has any: it must be able to end on one."""
        own = parameter_table[..., self.free]
        boxed = self.kinds == "real"
        low, high = ((own[..., row, :] - own[..., LOC, :]) / own[..., SCALE, :] for row in (LOWER, UPPER))
        return np.where(boxed, low, -math.inf), np.where(boxed, high, math.inf)


def _log_prior(family: Any, value: Floats, numbers: Floats) -> Numbers:
    if family is None:
        return 0.0
    if isinstance(family, Foreign):
        return jnp.sum(family.log_prob(value))
    return jnp.sum(family.inside(value.ravel(), *numbers))
