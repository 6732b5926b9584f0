"""What the rules need of a model: a log-likelihood for each row, and little else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, namespace
from jaxortho._models import POPULATION_NAMES, RESERVED_NAMES
from jaxortho._rows import Rows
from jaxortho._space import UNMIXED, Space, Values

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class Frame(NamedTuple):
    """Kernels see each column as `(value - centre) / spread`. Parameters stay in the user's units."""

    centre: Array
    spread: Array
    metric: Array  # how far one unit of sigma moves each standardised column

    def standardise(self, rows: Rows) -> Rows:
        inverse = (1 / self.spread)[..., None]
        z = rows.z - self.centre[..., None]
        z *= inverse
        cross = {(i, j): entry * (inverse[..., i, :] * inverse[..., j, :]) for (i, j), entry in rows.cross.items()}
        return rows._replace(z=z, var=rows.var * inverse**2, cross=cross)

    def restore(self, z: Array) -> Array:
        return self.centre[..., None] + self.spread[..., None] * z


class Constants(NamedTuple):
    """A data set's own numbers. They are arguments of compiled code, never part of it."""

    table: Array
    frame: Frame
    count: Array
    extra: dict[str, Array]


@dataclass(frozen=True)
class UserFunction:
    """The user's function of one row, with how to pass it its arguments."""

    call: Callable[..., Any] = field(compare=False)
    names: tuple[str, ...]
    as_dict: bool
    scalar_x: bool
    scalar_y: bool
    identity: Any  # what compiled code is kept by
    label: str
    elementary: bool = False  # it is plain arithmetic

    def params(self, values: Values) -> Any:
        return {name: values[name] for name in self.names} if self.as_dict else values["beta"]


@dataclass(frozen=True, kw_only=True)
class Form:
    """A model's structure, which is all that compiled code depends on."""

    has_surface: ClassVar[bool] = True
    defined_everywhere: ClassVar[bool] = False
    in_numpy: ClassVar[bool] = False  # `scattered`, `foot`, `equation` and `design` also run without JAX

    p: int
    q: int
    scatter: str | None = None
    outliers: bool = False
    noisy: tuple[int, ...] = ()  # the predictors whose true values are unknown
    components: int = 0  # of their population; 0 for flat

    @property
    def exact(self) -> tuple[int, ...]:
        return tuple(column for column in range(self.p) if column not in self.noisy)

    @property
    def elementary(self) -> bool:
        """Whether the likelihood is known to be plain arithmetic."""
        return False

    @property
    def curved(self) -> bool:
        """Whether parameters may trade off along bent ridges."""
        return True

    @property
    def scaled(self) -> bool:
        """Whether a unit step in the position is known to be about what one row could detect."""
        return True

    @property
    def width(self) -> int:
        """About how many numbers one row's likelihood holds at once."""
        return max(self.components, 1) * (1 + self.outliers)

    @property
    def hidden(self) -> tuple[str, ...]:
        return (*POPULATION_NAMES, UNMIXED)

    def shapes(self, space: Space) -> Shapes:
        return (*((slot.name, slot.shape) for slot in space.slots), *[(UNMIXED, (space.size,))] * space.mixed)

    def resolve(self, values: Values, constants: Constants) -> Values:
        """Add the parameters that follow from those in the space."""
        return values

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> Array:
        """For each row, in standardised units."""
        raise NotImplementedError

    def shared_term(self, values: Values, constants: Constants) -> Array:
        """Any part of the log-likelihood that is not a sum over rows."""
        return 0.0

    def response(self, values: Values, x: Any, frame: Frame) -> list[Array]:
        """The surface's y at standardised x, given as one array for each column."""
        raise NotImplementedError

    def equation(self, values: Values, z: Array, frame: Frame) -> tuple[Array, Array]:
        """F(z), which is 0 on the surface: (equations, rows). Also its normal, dF/dz: (equations, columns, rows)."""
        raise NotImplementedError

    def design(self, values: Values, directions: Values, z: Array, frame: Frame) -> Array:
        """Minus F's derivative along each of `directions` in the parameters: (directions, equations, rows)."""
        raise NotImplementedError

    def mean_distance(self, values: Values, rows: Rows, frame: Frame, shift: Array) -> Array:
        """The mean of F's distance for rows whose nearest points lie at `shift`. It is 0 unless the surface bends."""
        return 0.0

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        """Each row's expected true point (columns, rows), and its probability of being an outlier."""
        raise NotImplementedError

    def foot(self, values: Values, rows: Rows, frame: Frame) -> Any:
        """The nearest point of the surface, measured in each row's errors; it has a field `shift`."""
        raise NotImplementedError

    def nearer(self, values: Values, rows: Rows, frame: Frame, foot: Any) -> Any:
        """One step from `foot` towards the nearest point, where `residuals` depends on it."""
        return foot

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: Any) -> tuple[Array, Array]:
        """Signed distances in errors (responses, rows), and each row's squared distance."""
        raise NotImplementedError

    def scattered(self, values: Values, rows: Rows, frame: Frame) -> list[tuple[Array, Rows]]:
        """Each component of scatter: its share, and the rows with it added to their errors."""

        xp = namespace(values.get("sigma"), frame.metric)

        def variance(sigma: Array) -> Array:
            per_column = xp.concatenate([xp.zeros(self.p), sigma]) if sigma.ndim else sigma
            return xp.square(per_column * frame.metric)[:, None]

        if self.scatter == "errors":
            factor = xp.square(values["sigma"])
            rows = rows._replace(var=factor * rows.var, cross={k: factor * v for k, v in rows.cross.items()})
        elif self.scatter:
            rows = rows._replace(var=rows.var + variance(values["sigma"]))
        if not self.outliers:
            return [(1.0, rows)]
        share = values["outlier_fraction"]
        return [(1 - share, rows), (share, rows._replace(var=rows.var + variance(values["outlier_sigma"])))]


def log_sum(terms: list[tuple[Array, Array, Array]]) -> Array:
    """`log(sum(share * exp(exponent) / sqrt(determinant)))` over the terms and their leading axes."""
    if len(terms) == 1 and jnp.ndim(terms[0][2]) == 1:
        _, determinant, exponent = terms[0]
        return exponent - 0.5 * jnp.log(determinant)
    peak, parts = _scaled(terms)
    return peak + jnp.log(sum(map(_over_leading, parts)))


def shares(terms: list[tuple[Array, Array, Array]]) -> list[Array]:
    """What each entry of the terms contributes to `log_sum`'s sum, as a fraction of it."""
    _, parts = _scaled(terms)
    total = sum(map(_over_leading, parts))
    return [part / total for part in parts]


def _scaled(terms: list[tuple[Array, Array, Array]]) -> tuple[Array, list[Array]]:
    peaks = [exponent.max(tuple(range(exponent.ndim - 1))) for _, _, exponent in terms]
    peak = jax.lax.stop_gradient(jnp.maximum(peaks[0], peaks[-1]))
    return peak, [share * jax.lax.rsqrt(det) * jnp.exp(exponent - peak) for share, det, exponent in terms]


def _over_leading(array: Array) -> Array:
    return array.sum(tuple(range(array.ndim - 1)))


def response_term(residual: Array, variance: Array, limit: Array) -> tuple[Array, Array]:
    """A Gaussian response's (determinant, exponent): a density, or a tail probability for a limit."""
    determinant, exponent = 2 * math.pi * variance, -0.5 * residual * residual / variance
    if limit is None:
        return determinant, exponent
    tail = jax.scipy.special.log_ndtr(-limit * residual * jax.lax.rsqrt(variance))
    return jnp.where(limit == 0, determinant, 1.0), jnp.where(limit == 0, exponent, tail)


@dataclass(frozen=True)
class Density:
    """A form and a space together: the static half of every kernel."""

    form: Form
    space: Space

    @cached_property
    def _hash(self) -> int:
        return hash((self.form, self.space))

    def __hash__(self) -> int:
        return self._hash

    @property
    def elementary(self) -> bool:
        return self.form.elementary and self.space.elementary

    @cached_property
    def shapes(self) -> Shapes:
        """The parameters in the order of `flat_values`: the reported ones, then the hidden ones."""
        return tuple(sorted(self.form.shapes(self.space), key=lambda item: item[0] in self.form.hidden))

    @cached_property
    def estimated(self) -> np.ndarray:
        """Where in `flat_values` the reported parameters are that are not fixed."""
        kinds = {slot.name: slot.kinds for slot in self.space.slots}
        shown = [(name, math.prod(shape)) for name, shape in self.shapes if name not in self.form.hidden]
        return np.flatnonzero([kind != "fixed" for name, size in shown for kind in kinds.get(name, ("",) * size)])

    @cached_property
    def of_surface(self) -> np.ndarray:
        """Which entries of the position shape the surface, and not the scatter or the population."""
        return self.space.per_position(lambda slot, _: not (self.form.has_surface and slot.name in RESERVED_NAMES))

    def values(self, position: Array, constants: Constants) -> Values:
        return self.form.resolve(self.space.decode(position, constants.table)[0], constants)

    def flat_values(self, position: Array, constants: Constants) -> Array:
        values = self.values(position, constants)
        return jnp.concatenate([values[name].ravel() for name, _ in self.shapes])

    def prior(self, position: Array, constants: Constants) -> tuple[Values, Array]:
        """The parameters, and the part of the log density that is not a sum over rows."""
        decoded, log_jacobian = self.space.decode(position, constants.table)
        values = self.form.resolve(decoded, constants)
        shared = self.form.shared_term(values, constants)
        return values, log_jacobian + self.space.log_prior(values, constants.table) + shared

    def terms(self, position: Array, constants: Constants, rows: Rows) -> tuple[Array, Array]:
        """These rows' part of the log density, and each one's weighted log-likelihood.

        The prior is shared out by weight, so the parts of any split of the rows add up to the whole.
        """
        values, once = self.prior(position, constants)
        each = rows.weight * self.form.log_likelihood(values, rows, constants.frame)
        return each.sum() + once * (rows.weight.sum() / constants.count), each

    def log_density(self, position: Array, constants: Constants, rows: Rows | None) -> Array:
        return self.prior(position, constants)[1] if rows is None else self.terms(position, constants, rows)[0]


@lru_cache(maxsize=256)
def places(shapes: Shapes) -> dict[str, slice]:
    ends = np.cumsum([0, *(math.prod(shape) for _, shape in shapes)]).tolist()
    return {name: slice(start, stop) for (name, _), start, stop in zip(shapes, ends, ends[1:])}


def unflatten(shapes: Shapes, flat: Array) -> Values:
    where = places(shapes)
    return {name: flat[..., where[name]].reshape((*flat.shape[:-1], *shape)) for name, shape in shapes}
