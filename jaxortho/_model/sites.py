"""What each group's own rows say of its effects, as a Gaussian. It places quadrature nodes, and gives its estimates.

The slope of a group's log-likelihood in its effects e is taken to be

    (pull + lean @ (location - reference) - precision @ e) / (1 + gain (sigma**2 - reference sigma**2)).

On a line with Gaussian rows that is exact but for the changes in the noise. Arrays end in the axes of the groups.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.row_matrices import Factor, dot
from jaxortho._model.varying import ROOT, Varying
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Array, Floats, Indices, Numbers

REFERENCE = "[reference of sites]"  # in the constants


class Sites(NamedTuple):
    pull: Floats  # (effects, ...)
    lean: Floats  # (effects, located elements, ...)
    precision: Floats  # (effects, effects, ...)


class Reference(NamedTuple):
    """The parameters at which the sites were found."""

    location: Floats
    scatter: Numbers  # sigma**2, summed over any responses
    gain: Numbers


class GroupGaussian:
    """Of a group's w, given the parameters: its site times the standard normal.

    Entries are factorised from the last to the first, so that the first few have their own marginal distribution.
    """

    def __init__(
        self, varying: Varying, sites: Sites, reference: Reference, values: Values, lead: tuple[int, ...] = ()
    ) -> None:
        """The values may have `lead` axes, which then broadcast against those of the groups."""
        size = len(varying.effects)
        self.root = root = values[ROOT][..., -size:, -size:]
        columns = [[root[..., i, j] if i >= j else 0.0 for i in range(size)] for j in reversed(range(size))]
        away = [own - origin for own, origin in zip(varying.location(values, lead), reference.location)]
        scatter = (values["sigma"] ** 2).reshape(*lead, -1).sum(-1)
        share = 1 / (1 + reference.gain * (scatter - reference.scatter))
        pull = [share * (own + dot(lean, away)) for own, lean in zip(sites.pull, sites.lean)]
        pressed = [[share * dot(row, column) for row in sites.precision] for column in columns]
        self.factor = Factor([[dot(a, b) + (i == j) for j, b in enumerate(columns)] for i, a in enumerate(pressed)])
        self.white_mean = self.factor.whiten([dot(column, pull) for column in columns])

    def at(self, scores: list[Numbers]) -> list[Array]:
        """The first entries of w, at as many standard normal `scores`."""
        padding = [0.0] * (len(self.white_mean) - len(scores))
        white = [mean + own for mean, own in zip(self.white_mean, [*padding, *scores[::-1]])]
        return self.factor.unwhiten(white)[::-1][: len(scores)]

    def effects(self, scores: list[Numbers]) -> list[Array]:
        """At a standard normal score for each."""
        w = self.at(scores)
        return [dot([self.root[..., i, j] for j in range(i + 1)], w) for i in range(len(w))]

    def precisions(self, count: int) -> list[Array]:
        """Their product is the determinant of the precision of the first `count` entries."""
        return self.factor.pivots[::-1][:count]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnSites:
    """Each row's group's. Its arrays end in the axis of rows."""

    sites: Sites
    reference: Reference
    varying: Varying = field(metadata={"static": True})

    @staticmethod
    def of(varying: Varying, sites: Sites, reference: Reference, numbers: Indices) -> "OwnSites":
        """For rows of the groups with these `numbers`, on the host. At -1 is a group of which nothing is known."""
        by_row = Sites(*(np.where(numbers >= 0, own[..., numbers], 0.0)[None] for own in sites))
        return OwnSites(by_row, Reference(*(np.asarray(own)[None, ..., None] for own in reference)), varying)


def given_groups(function: Callable[[Values, Rows], Any], values: Values, rows: Rows, frame: Frame) -> Any:
    """`function` of rows, each under its group's expected parameters if it has `OwnSites`."""
    own, rows = rows.group, rows._replace(group=None)
    if not isinstance(own, OwnSites):
        return function(values, rows)
    effects = GroupGaussian(own.varying, own.sites, own.reference, values).effects([0.0] * len(own.varying.effects))
    return own.varying.row_by_row(function, values, jax.numpy.stack(effects), rows, frame)
