"""What calibration knows of some data sets once it has examined them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxortho._arrays import Array
from jaxortho._calibration.coordinates import Coordinates, Prior, sigma_place
from jaxortho._calibration.examine import Examined
from jaxortho._calibration.source import Source
from jaxortho._form import Form
from jaxortho._problem import Posed, Request, calibrates
from jaxortho._rules import LeastSquares


class Case(NamedTuple):
    request: Request
    posed: Posed
    source: Source
    at: Coordinates
    prior: Prior
    examined: Examined
    sound: Array  # the data sets that have an answer to calibrate

    @property
    def form(self) -> Form:
        return self.source.structure.form

    @property
    def wanted(self) -> bool:
        """Whether the numbers are to change."""
        return calibrates(self.request)

    @property
    def least_squares(self) -> bool:
        return isinstance(self.request.rule, LeastSquares)

    @property
    def excess(self) -> Array:
        """The residuals' mean square in units of the stated noise. It is 1 where the user has allowed for more."""
        misfit = self.examined.patterns.misfit
        if self.form.outliers:
            return np.ones_like(misfit)
        if self.form.scatter == "errors" and self.request.model.scatter == "auto":
            return misfit * np.square(self.at.sigma[:, 0])
        return np.ones_like(misfit) if self.source.structure.free_sigma else misfit

    @property
    def reported(self) -> Array:
        """(data sets, parameters, k): the change in each estimated parameter along each coordinate."""
        return self.at.point.directions[..., self.posed.problem.density.estimated].mT

    @property
    def rescales_bars(self) -> bool:
        return self.form.scatter == "errors" and bool(self.form.q)

    def with_intrinsic_scatter(self) -> tuple[Source, Coordinates]:
        """The same surface, with the bars as given. The variance that they leave unexplained is scatter in y."""
        source, at, sigma = self.source, self.at, self.at.sigma[:, 0]
        frame, sample, flat = at.point.frame, source.sample, at.point.flat.copy()
        bar = np.sqrt(np.average(sample.var[:, -1] + 0 * sample.weight, 1, sample.weight)) + 1e-3 * frame.spread[:, -1]
        scatter = (bar * np.sqrt(np.maximum(sigma * sigma - 1, 0.0)))[:, None]
        flat[:, sigma_place(self.posed.problem.density)] = scatter
        structure = source.structure._replace(form=replace(self.form, scatter="vertical"), free_sigma=True)
        at = at._replace(point=at.point._replace(flat=flat), sigma=scatter, sigma_error=bar[:, None])
        return replace(source, structure=structure), at
