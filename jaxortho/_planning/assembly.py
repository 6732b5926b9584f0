"""From a likelihood and its parameters to a problem."""

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.problem import Problem
from jaxortho._model.constants import Constants
from jaxortho._model.likelihood import Likelihood
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.building import Parameter, build_parameter_map
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import Needs
from jaxortho._planning.request import Request, standardised
from jaxortho._runtime.status import Status


def problem_with(
    likelihood: Likelihood,
    parameters: list[Parameter],
    choices: Choices,
    needs: Needs,
    frame: Frame,
    overview: Overview,
    source: RowSource,
    sample: Rows,
) -> Problem:
    """The `source` and its `sample` have been standardised by the `frame` already."""
    parameter_map, numbers = build_parameter_map(parameters, choices, needs)
    members = len(numbers)
    constants, never = Constants(numbers, frame, overview.moments.count, {}), np.zeros(members, bool)
    return Problem(
        Posterior(likelihood, parameter_map),
        constants,
        source,
        sample,
        Status.all_ok(members),
        never,
        never,
        overview.rows,
    )


def problem_in_own_units(
    likelihood: Likelihood, parameters: list[Parameter], request: Request, overview: Overview, source: RowSource
) -> Problem:
    """For a likelihood that takes the rows as they were given."""
    ones, sample = np.ones_like(overview.moments.mean), overview.sample
    rows = Frame(0 * ones, ones, 0 * ones), overview, standardised(source, sample, lambda rows: rows), sample
    return problem_with(likelihood, parameters, Choices(request.model), request.needs, *rows)
