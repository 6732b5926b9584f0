"""What calibration knows of some data sets once it has examined them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxortho._calibration.coordinates import Coordinates, LocalPrior
from jaxortho._calibration.examine import Examined
from jaxortho._calibration.runner import KernelRunner
from jaxortho._data.dataset import Dataset
from jaxortho._inference.problem import Posed
from jaxortho._model.likelihood import Surface
from jaxortho._parameters.needs import Needs
from jaxortho._runtime.array_types import PerSet, SetMask, SetMatrices


class CalibrationOptions(NamedTuple):
    """All that calibration knows of the model and the rule."""

    data: Dataset
    wanted: bool  # the numbers are to change. Findings are made either way
    needs: Needs
    has_priors: bool  # or bounds, from the user
    chose_scatter: bool  # the user did


class Case(NamedTuple):
    options: CalibrationOptions
    posed: Posed
    runner: KernelRunner
    at: Coordinates
    prior: LocalPrior
    examined: Examined
    sound: SetMask  # the data sets that have an answer to calibrate

    @property
    def surface(self) -> Surface:
        return self.runner.structure.surface

    @property
    def least_squares(self) -> bool:
        return self.options.needs.distances

    @property
    def excess(self) -> PerSet:
        """The residuals' mean square in units of the stated noise. It is 1 where the user has allowed for more."""
        misfit = self.examined.patterns.misfit
        if self.surface.noise.has_outliers:
            return np.ones_like(misfit)
        if self.surface.noise.scatter == "errors" and not self.options.chose_scatter:
            return misfit * np.square(self.at.sigma[:, 0])
        return np.ones_like(misfit) if self.runner.structure.free_sigma else misfit

    @property
    def reported(self) -> SetMatrices:
        """(data sets, parameters, k): the change in each estimated parameter along each coordinate."""
        return self.at.point.directions[..., self.posed.problem.posterior.estimated].mT

    @property
    def rescales_bars(self) -> bool:
        return self.surface.noise.scatter == "errors" and bool(self.surface.q)

    def with_intrinsic_scatter(self) -> tuple[KernelRunner, Coordinates]:
        """The same surface, with the bars as given. The variance that they leave unexplained is scatter in y."""
        runner, at, sigma = self.runner, self.at, self.at.sigma[:, 0]
        frame, sample, flat = at.point.frame, runner.sample, at.point.flat.copy()
        bar = np.sqrt(np.average(sample.var[:, -1] + 0 * sample.weight, 1, sample.weight)) + 1e-3 * frame.spread[:, -1]
        scatter = (bar * np.sqrt(np.maximum(sigma * sigma - 1, 0.0)))[:, None]
        flat[:, self.posed.problem.posterior.scatter_place] = scatter
        structure = runner.structure._replace(
            likelihood=replace(self.surface, noise=replace(self.surface.noise, scatter="vertical")), free_sigma=True
        )
        at = at._replace(point=at.point._replace(flat=flat), sigma=scatter, sigma_error=bar[:, None])
        return replace(runner, structure=structure), at
