"""A model posed on data: what planners hand to the rules."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.newton import Optimum
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._model.sites import OwnSites, Reference, Sites
from jaxortho._model.varying import Varying
from jaxortho._runtime.array_types import Indices, PerSet, SetMask, SetMatrices, SetPositions
from jaxortho._runtime.arrays import take
from jaxortho._runtime.status import Status


class InGroups(NamedTuple):
    """Of one data set."""

    units: Rows  # all of them, in one block
    present: Indices  # the groups' places among the data's keys
    sites: Sites | None = None
    reference: Reference | None = None

    def with_own_sites(self, varying: Varying, rows: Rows) -> Rows:
        if self.sites is None or self.reference is None:
            return rows
        numbers = np.minimum(np.searchsorted(self.present, rows.group[0]), len(self.present) - 1)
        return rows._replace(group=OwnSites.of(varying, self.sites, self.reference, numbers))


@dataclass(frozen=True)
class Problem:
    """Data sets that share one compiled structure. Every array has a leading axis over them."""

    posterior: Posterior
    constants: Constants
    source: RowSource  # all rows, standardised, or the few that have their moments
    sample: Rows  # a block that stands for the source, or is all of it
    status: Status  # why an answer should not be trusted
    no_answer: SetMask  # no answer exists
    perfect_fit: SetMask  # every row lies on the surface of the start
    row_count: PerSet  # how many the source holds
    quadrature_error: PerSet | None = None
    unsampled: SetMatrices | None = None  # a root of the covariance of values that planning has settled
    optimum: Optimum | None = None  # of least squares on the sample, where planning has found it
    groups: InGroups | None = None  # the source's rows are then packed units

    @property
    def member_count(self) -> int:
        return len(self.row_count)

    def on_sample(self, sample: Rows) -> "Problem":
        source = RowSource.of(sample, self.source.engine)
        return replace(self, source=source, sample=sample, row_count=np.minimum(self.row_count, sample.size))

    def at_bound(self, position: SetPositions) -> SetMask:
        """Whether an optimiser ended on a bound of the surface's parameters. A sampler's position has none."""
        posterior = self.posterior
        low, high = posterior.parameter_map.box(self.constants.parameter_table)
        on_bound = ((position <= low) | (position >= high))[:, posterior.of_surface]
        return np.logical_and(on_bound.any(1), not posterior.parameter_map.sampled)

    def take(self, members: Indices) -> "Problem":
        if len(members) == self.member_count:
            return self
        arrays = (
            "constants",
            "sample",
            "status",
            "no_answer",
            "perfect_fit",
            "row_count",
            "quadrature_error",
            "unsampled",
            "optimum",
        )
        return replace(self, source=self.source.take(members), **{a: take(getattr(self, a), members) for a in arrays})


class Posed(NamedTuple):
    """A problem, with the data that it was made from."""

    members: Indices  # their places in the request
    problem: Problem
    overview: Overview
    source: RowSource  # all rows, before they are standardised
    data: Dataset  # all of the request's, as the source reads them

    def take(self, members: Indices) -> "Posed":
        if len(members) == len(self.members):
            return self
        own = self.problem.take(members), take(self.overview, members), self.source.take(members)
        return Posed(self.members[members], *own, self.data)
