"""Weighted statistics along the last axis. Weights are (N,), or (data sets, N) for arrays that end in those axes."""

from jaxortho._runtime.array_types import Floats, Numbers, OverRows
from jaxortho._runtime.arrays import namespace

TINY = 1e-300  # keeps a divisor from 0


class Bag:
    """Rows with their counts."""

    def __init__(self, weight: OverRows) -> None:
        self.xp, self.weight, self.count = namespace(weight), weight, weight.sum(-1)
        self._share = weight / (self.count + TINY)[..., None]

    def total(self, values: OverRows) -> Numbers:
        return _dot(values, self.weight)

    def mean(self, values: OverRows) -> Floats:
        return _dot(values, self._share)

    def centred(self, values: OverRows) -> OverRows:
        return values - self.mean(values)[..., None]

    def variance(self, values: OverRows) -> Floats:
        return self.mean(self.xp.square(self.centred(values))) + 1e-18

    def scores(self, values: OverRows) -> OverRows:
        """With mean 0 and variance 1. A constant stays near 0."""
        centred = self.centred(values)
        return centred * ((self.mean(centred * centred) + 1e-18) ** -0.5)[..., None]


def _dot(values: OverRows, weight: OverRows) -> Numbers:
    return values[..., 0] * weight.sum(-1) if values.shape[-1] == 1 else namespace(weight).vecdot(values, weight)


def cross_products(left: OverRows, right: OverRows) -> Floats:
    """sum of l r' over responses and rows: (data sets..., j, k), from (j, q, data sets..., N) and (k, q, ...)."""
    return (_last_but_one(left) @ _last_but_one(right).mT).sum(0)


def gram(vectors: OverRows, weight: OverRows) -> Floats:
    return cross_products(vectors * weight, vectors)


def _last_but_one(array: OverRows) -> OverRows:
    return array.transpose(*range(1, array.ndim - 1), 0, -1)


class Projection:
    """Weighted least squares on a design g of shape (k, q, data sets..., N), with G = sum g g'."""

    def __init__(self, design: OverRows, weight: OverRows, prior: Numbers = 0.0) -> None:
        xp = namespace(design)
        self.design, self.weight, self.bread = design, weight, gram(design, weight)
        self._inverse = xp.linalg.inv(xp.nan_to_num(self.bread) + prior + 1e-9 * xp.eye(len(design)))

    def leverage(self) -> OverRows:
        """g' inv(G) g, for one count of each row."""
        design = _last_but_one(self.design)
        return ((self._inverse @ design) * design).sum((0, -2))

    def remainder(self, shapes: OverRows) -> OverRows:
        """What the design leaves of each of `shapes` (f, data sets..., N), taken as part of the first response."""
        design = self.design[:, :1]
        coefficients = cross_products((shapes * self.weight)[:, None], design) @ self._inverse
        return shapes - namespace(shapes).moveaxis(coefficients @ _last_but_one(design)[0], -2, 0)
